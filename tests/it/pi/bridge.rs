//! The bridge and the RPC client, driven from this process. Only `pis` itself can start a sandbox's
//! helpers, so these run Pi in the `host` profile.

use std::sync::{Arc, Mutex};

use pis::base::{Error, Result, Settings};
use pis::pi::bridge::{self, Handler, Offer, Peer, Reply as Answer, Tool, ToolUse};
use pis::pi::rpc::{self, Client, Event, Events};
use pis::pi::{self, Agent, Route, Running, Runtime};
use pis::profile::Policy;
use pis::sandbox::Stdio;
use serde_json::{Value, json};
use tokio::sync::Notify;

use super::sign_in;
use crate::support::model::{Model, Reply};
use crate::support::{PATIENCE, World, services};

pub fn settings(world: &World) -> Settings {
    let mut settings = Settings::for_home(&world.home);
    settings.runtime_dir = services::runtime_dir();
    settings
}

struct Rig {
    world: World,
    model: Model,
    settings: Settings,
    runtime: Runtime,
    policy: Policy,
    probe: Arc<Probe>,
}

impl Rig {
    fn new(replies: impl IntoIterator<Item = Reply>) -> Self {
        let (world, model) = (World::new(), Model::scripted(replies));
        sign_in(&world, &model);
        let settings = settings(&world);
        let policy = pis::profile::load(&settings, &world.project, "host", &Default::default()).unwrap();
        let runtime = Runtime::find(&settings).unwrap().unwrap();
        Self { world, model, settings, runtime, policy, probe: Arc::default() }
    }

    fn agent(&self, route: Option<Route>) -> Agent {
        let env = [
            ("HOME", self.world.home.to_str().unwrap()),
            ("PI_OFFLINE", "1"),
            ("no_proxy", "*"),
            ("NO_PROXY", "*"),
        ];
        let env = env.map(|(name, value)| (name.into(), value.into())).into();
        Agent { env, route, handlers: vec![self.probe.clone()], ..Agent::default() }
    }

    async fn rpc(&self, route: Option<Route>) -> Result<(Client, Events, Running)> {
        rpc::start(&self.settings, &self.runtime, &self.policy, self.agent(route)).await
    }

    /// Starts `pi -p go`, with its output in `~/out`.
    async fn print(&self, route: Option<Route>) -> Running {
        let out = std::fs::File::create(self.world.path("~/out")).unwrap();
        let streams =
            [std::fs::File::open("/dev/null").unwrap(), out.try_clone().unwrap(), out].map(Into::into);
        let agent =
            Agent { args: vec!["-p".into(), "go".into()], stdio: Stdio::Fds(streams), ..self.agent(route) };
        pi::start(&self.settings, &self.runtime, &self.policy, agent).await.unwrap()
    }
}

#[derive(Default)]
struct Probe {
    log: Mutex<Vec<String>>,
    changed: Notify,
}

struct LogOnDrop<'a>(&'a Probe);

impl Drop for LogOnDrop<'_> {
    fn drop(&mut self) {
        self.0.note("dropped");
    }
}

impl Probe {
    fn note(&self, line: impl Into<String>) {
        self.log.lock().unwrap().push(line.into());
        self.changed.notify_one();
    }

    async fn wait_for(&self, start: &str) {
        while !self.log.lock().unwrap().iter().any(|line| line.starts_with(start)) {
            tokio::time::timeout(PATIENCE, self.changed.notified()).await.expect(start);
        }
    }
}

impl Handler for Probe {
    fn offer(&self) -> Offer {
        let tools = ["echo", "hang"].map(|name| Tool::new(name, name, json!({"type": "object"}))).into();
        Offer { tools, checks_tools: true, ..Offer::default() }
    }

    fn prompt(&self) -> Option<String> {
        Some("A line from the launcher.".into())
    }

    fn event(&self, _: &Peer, event: &bridge::Event) {
        self.note(format!("{event:?}"));
    }

    fn tool<'a>(&'a self, _: &'a Peer, name: &'a str, input: Value) -> Answer<'a, String> {
        Box::pin(async move {
            if name == "echo" {
                return Ok(input.to_string());
            }
            let _guard = LogOnDrop(self);
            self.note("hanging");
            std::future::pending().await
        })
    }

    fn before_tool<'a>(&'a self, call: &'a ToolUse) -> Answer<'a, ()> {
        let outside = call.path.as_ref().filter(|path| path.ends_with("project/outside"));
        bridge::ready(outside.map_or(Ok(()), |_| Err(Error::new("out of scope"))))
    }
}

async fn settled(events: &mut Events) -> Result<String> {
    loop {
        if let Event::Settled(result) = tokio::time::timeout(PATIENCE, events.next()).await.unwrap().unwrap()
        {
            return result;
        }
    }
}

fn route(model: &str, thinking: &str) -> Option<Route> {
    Some(Route { provider: "mock".into(), model: model.into(), thinking: Some(thinking.into()) })
}

#[tokio::test]
async fn tools_are_checked_answered_and_cancelled_across_sessions() {
    let write = |path: &str| json!({"path": path, "content": "x"});
    let rig = Rig::new([
        Reply::tool("echo", json!({"a": 1}))
            .and_tool("write", write("a/../outside"))
            .and_tool("write", write("inside")),
        Reply::text("first"),
        Reply::tool("hang", json!({})),
        Reply::error(400, "made-up failure"),
    ]);
    let (client, mut events, running) = rig.rpc(route("m2", "low")).await.unwrap();
    client.prompt("/go").await.unwrap();
    assert_eq!(settled(&mut events).await.unwrap(), "first");
    let request = &rig.model.requests()[1];
    assert_eq!(
        (request.model(), &request.texts("tool")[..2]),
        ("m2", &[r#"{"a":1}"#, "out of scope"].map(Into::into)[..])
    );
    assert!(request.system().contains("A line from the launcher."));
    assert!(rig.world.exists("inside") && !rig.world.exists("outside"));

    client.request(json!({"type": "new_session"})).await.unwrap();
    client.prompt("again").await.unwrap();
    rig.probe.wait_for("hanging").await;
    running.peer().follow_up("kept", "sent before the abort".into());
    for command in ["clear_queue", "abort"] {
        client.request(json!({"type": command})).await.unwrap();
    }
    rig.probe.wait_for("dropped").await;
    assert!(settled(&mut events).await.is_err());
    rig.probe.wait_for("Delivered").await;

    running.peer().follow_up("wake", "wake up".into());
    assert!(settled(&mut events).await.unwrap_err().message.contains("made-up failure"));
    assert_eq!(rig.model.requests()[3].texts("user"), ["again", "sent before the abort", "wake up"]);
    client.close();
    assert!(running.wait().await.unwrap().status.success());
    assert!(client.prompt("too late").await.unwrap_err().message.starts_with("Pi exited"));
}

#[tokio::test]
async fn a_route_that_cannot_be_had_sends_nothing() {
    let rig = Rig::new([]);
    for (model, thinking, cause) in
        [("m", "low", "not available"), ("m9", "low", "not available"), ("m1", "max", "`max`")]
    {
        let over_rpc = rig.rpc(route(model, thinking)).await.err().unwrap();
        let held = rig.print(route(model, thinking)).await.wait().await.err().unwrap();
        assert!(over_rpc.message.contains(cause) && held == over_rpc, "{over_rpc}\n{held}");
    }
    assert_eq!(rig.model.requests().len(), 0);
}

#[tokio::test]
async fn a_held_route_comes_back() {
    let rig = Rig::new([Reply::text("done")]);
    let mut agent = rig.agent(None);
    agent.handlers.push(route("m2", "low").unwrap().hold());
    let (client, mut events, running) =
        rpc::start(&rig.settings, &rig.runtime, &rig.policy, agent).await.unwrap();
    for change in [
        json!({"type": "set_model", "provider": "mock", "modelId": "m3"}),
        json!({"type": "cycle_thinking_level"}),
    ] {
        client.request(change).await.unwrap();
        let restored = async { while client.confirm_route(&route("m2", "low").unwrap()).await.is_err() {} };
        tokio::time::timeout(PATIENCE, restored).await.unwrap();
    }
    client.prompt("go").await.unwrap();
    settled(&mut events).await.unwrap();
    assert_eq!(rig.model.requests()[0].model(), "m2");
    client.close();
    running.wait().await.unwrap();
}
