//! The broker beside other proxies, and beside none.

use std::io::{self, BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::process::Command;
use std::sync::Once;
use std::time::Duration;

use crate::client;
use crate::fixtures::Fixtures;
use crate::race::{contender, race};
use crate::sandboxes::Sandbox;
use crate::support::model::{KEY, Model, Reply};
use crate::support::{Run, World};
use crate::table::{Line, Unit};

/// The benchmark has its network namespace to itself, so the port is free.
pub const SERVER: &str = "127.0.0.1:8700";

static PAYLOAD: [u8; 1 << 20] = [b'x'; 1 << 20];
const EVENT_INTERVAL: Duration = Duration::from_millis(1);

pub fn bulk(fixtures: &Fixtures) -> Vec<Line> {
    rates(fixtures.ordinary(), "1 GB through a tunnel", ["1", "1000000000"], "MB")
}

pub fn requests(fixtures: &Fixtures) -> Vec<Line> {
    rates(fixtures.ordinary(), "1,000 short requests", ["1000", "1000"], "requests")
}

/// Each task comes to a thousand `things`.
fn rates(world: &World, measure: &str, [count, size]: [&str; 2], things: &'static str) -> Vec<Line> {
    serve();
    let client = client::install(world);
    let words = [client.as_str(), client::ROLE, "fetch", count, size];
    let rate = |name, mut command: Command| contender(name, move || 1000.0 / number(&mut command));
    let through = |sandbox: Sandbox| {
        sandbox.prove(world);
        rate(sandbox.name(), sandbox.command(world, words))
    };
    let mut direct = world.command(words[0]);
    direct.args(&words[1..]);
    let ours = through(Sandbox::Pis(&["--allow", SERVER]));
    let [ours, direct, mut peers @ ..] =
        race(7, [ours, rate("direct", direct), through(Sandbox::Nono), through(Sandbox::Srt)]);
    peers.sort_by(|one, other| other.value.total_cmp(&one.value));
    let met = ours.value >= 2.0 * peers[0].value || ours.value >= 0.8 * direct.value;
    let line = Line::new(measure, Unit::Rate(things), &ours, &[&peers[0], &peers[1], &direct]);
    vec![line.target("≥ 2×, or ≥ 0.8× direct", met)]
}

/// The client takes Pi's place, so the broker ends its TLS, swaps its key and searches the stream.
pub fn stream(_: &Fixtures) -> Vec<Line> {
    let mut world = World::new();
    let _model = streaming_model(&mut world);
    let script = format!("exec '{}' {} model 1 1000", client::install(&world), client::ROLE);
    let script = world.script(world.root.join("pi"), &script);
    world.set_env("PIS_PI_CMD", &script);
    let mut ours = world.pis(["project"]);
    let mut direct = world.command(script);
    direct.env("PI_CODING_AGENT_DIR", world.agent_dir());
    let [ours, direct] =
        race(5, [contender("pis", || number(&mut ours)), contender("direct", || number(&mut direct))]);
    let line = Line::times("Delay of a streamed model event, p99", &ours, &[&direct]);
    vec![line.target("< 1 ms added", ours.value - direct.value < 1.0)]
}

/// Gives `world` a model over TLS. For the real key alone, it sends as many events as the path says.
pub fn streaming_model(world: &mut World) -> Model {
    let model = Model::answering(|request| {
        assert_eq!(request.bearer(), Some(KEY));
        let events: usize = request.path.rsplit('/').next().unwrap().parse().unwrap();
        Reply::raw(move |connection| {
            connection.write_all(
                b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n",
            )?;
            for _ in 0..events {
                std::thread::sleep(EVENT_INTERVAL);
                let event = format!("data: {}\n\n", client::now().as_nanos());
                connection.write_all(format!("{:x}\r\n{event}\r\n", event.len()).as_bytes())?;
            }
            connection.write_all(b"0\r\n\r\n")
        })
    });
    world.write(world.agent_dir().join("models.json"), model.tls_models_json());
    world.set_env(
        "NODE_EXTRA_CA_CERTS",
        world.write(world.root.join("authority.pem"), Model::authority_pem()),
    );
    model
}

fn number(command: &mut Command) -> f64 {
    command.ok().text().parse().unwrap()
}

/// Starts the server, which answers `GET /N` with N bytes.
pub fn serve() {
    static STARTED: Once = Once::new();
    STARTED.call_once(|| {
        let listener = TcpListener::bind(SERVER).unwrap();
        // A client reports a reply that was cut short.
        std::thread::spawn(move || listener.incoming().for_each(|client| drop(client.and_then(answer))));
    });
}

fn answer(mut client: TcpStream) -> io::Result<()> {
    client.set_nodelay(true)?;
    let head: Vec<_> =
        BufReader::new(&client).lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
    let size = head.first().and_then(|line| line.split(['/', ' ']).nth(2)?.parse().ok());
    let mut left: usize = size.ok_or(io::ErrorKind::InvalidData)?;
    let head = format!("HTTP/1.1 200 OK\r\nContent-Length: {left}\r\nConnection: close\r\n\r\n");
    let first = &PAYLOAD[..left.min(PAYLOAD.len())];
    client.write_all(&[head.as_bytes(), first].concat())?;
    left -= first.len();
    let is_long = left > 0;
    while left > 0 {
        left -= client.write(&PAYLOAD[..left.min(PAYLOAD.len())])?;
    }
    // Closing first can make srt's proxy drop the end of a long reply.
    if is_long {
        io::copy(&mut client, &mut io::sink())?;
    }
    Ok(())
}
