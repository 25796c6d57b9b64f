//! Fuzz targets for what Pi sends, and for its command line.

use std::ffi::OsString;
use std::io::Cursor;
use std::sync::{Arc, LazyLock};

use serde_json::{Value, json};
use tokio::io::{AsyncWriteExt, duplex, empty, sink};

use super::bridge::{self, Handler, Offer, Peer, Reply, Server, Tool};
use super::records::{Reader, Record};
use super::{args, rpc};
use crate::base::Settings;
use crate::base::fuzz::{Target, block_on};
use crate::profile::{self, Policy};

pub const TARGETS: &[Target] = &[
    Target {
        name: "bridge",
        seeds: &[r#"{"call":{"id":0,"call":{"offer":{}}}}
{"call":{"id":1,"call":{"tool":{"name":"offered","input":["\ud83d"]}}}}
{"call":{"id":2,"call":{"tool":{"name":"other","input":1}}}}
{"call":{"id":3,"call":{"command":{"name":"\u001b","args":""}}}}
{"call":{"id":null,"call":{"event":{"delivered":{"id":"a"}}}}}
{"cancel":{"id":1}}
{"reply":{"id":0,"result":{"Err":"a"}}}
"#],
        check: bridge,
    },
    Target {
        name: "rpc",
        seeds: &[r#"{"type":"tool_execution_start","toolName":"bash","args":{"command":"a\n\u001b"}}
{"type":"message_end","message":{"role":"assistant","stopReason":"stop","content":[{"text":"a"}]}}
{"type":"agent_settled","aborted":false}
{"type":"response","id":"0","success":true,"data":1e999}
{"method":"confirm","id":"a"}
"#],
        check: rpc,
    },
    Target {
        name: "pi-arguments",
        seeds: &["-c --name --tools -p ---a @b", "--model a/b -xt"],
        check: arguments,
    },
];

/// Offers one tool, and must never be asked for anything else.
struct OneTool;

impl Handler for OneTool {
    fn offer(&self) -> Offer {
        Offer { tools: vec![Tool::new("offered", "", json!({}))], ..Offer::default() }
    }

    fn event(&self, _: &Peer, event: &bridge::Event) {
        assert!(!matches!(event, bridge::Event::Delivered { .. }), "nothing was sent");
    }

    fn tool<'a>(&'a self, _: &'a Peer, name: &'a str, _: Value) -> Reply<'a, String> {
        assert_eq!(name, "offered");
        bridge::ready(Ok(String::new()))
    }
}

/// The server ends with its connection, and all that it wrote is whole records.
fn bridge(input: &[u8]) {
    block_on(async {
        let ((mut pi, ours), (sender, connections)) = (duplex(1 << 20), tokio::sync::mpsc::channel(1));
        sender.send(ours).await.unwrap();
        let speak = async {
            let _ = pi.write_all(input).await;
            for _ in 0..8 {
                tokio::task::yield_now().await;
            }
            pi.shutdown().await.unwrap();
        };
        tokio::join!(speak, Server::new(vec![Arc::new(OneTool)]).serve(connections));
        let mut reader = Reader::new(pi);
        loop {
            match reader.next::<Value>().await {
                Record::Valid(record) => assert!(!record.to_string().contains("\\u001b"), "{record}"),
                end => return assert!(matches!(end, Record::End)),
            }
        }
    });
}

/// No output spoils the record after it, and a step stays on one harmless line.
fn rpc(input: &[u8]) {
    let output = [input, b"\n{\"type\":\"tool_execution_start\",\"toolName\":\"last\"}\n"].concat();
    block_on(async {
        let ((_client, mut events), mut last) = (rpc::connect(sink(), Cursor::new(output), empty()), None);
        while let Ok(event) = events.next().await {
            if let rpc::Event::Tool { name, detail } = &event {
                assert!(!format!("{name}{detail}").contains(char::is_control));
            }
            last = Some(event);
        }
        assert_eq!(last, Some(rpc::Event::Tool { name: "last".into(), detail: String::new() }));
    });
}

/// No words, short of `--`, hide a forbidden option that follows them.
fn arguments(input: &[u8]) {
    static INSPECT: LazyLock<Policy> = LazyLock::new(|| {
        let settings = Settings::for_home("/nowhere".as_ref());
        profile::load(&settings, "/nowhere/project".as_ref(), "inspect", &Default::default()).unwrap()
    });
    let line = String::from_utf8_lossy(input);
    for forbidden in ["--tools bash", "-e x", "--api-key=x", "--agent-dir x"] {
        // The `x` is for an option that still lacks its value.
        let words = Vec::from_iter(format!("{line} x {forbidden}").split(' ').map(OsString::from));
        assert!(args::check(&INSPECT, &words).is_err() || words.contains(&"--".into()));
    }
}
