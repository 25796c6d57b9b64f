//! Whatever a sandbox sends, the launcher refuses it quickly and within a small memory cap.

use crate::support::{Run, World};

/// For a launcher that parses JSON, which takes many times the memory of its text.
pub const CAP_KIB: u64 = 256 << 10;

#[test]
fn the_broker_outlasts_floods_and_noise_under_a_memory_cap() {
    let world = World::new();
    world.write(
        "flood.py",
        r#"
import os, random, socket
address = ("127.0.0.1", int(os.environ["HTTP_PROXY"].rsplit(":", 1)[1]))

def cut_off(start, filler):
    with socket.create_connection(address) as broker:
        try:
            broker.sendall(start)
            for _ in range(4096):
                broker.sendall(filler * (65536 // len(filler)))
        except OSError:
            return True

assert cut_off(b"GET /", b"a") and cut_off(b"CONNECT a:1 HTTP/1.1\r\n", b"a: b\r\n") and cut_off(b"", b"\0")

random.seed(1)
valid = b"CONNECT example.invalid:443 HTTP/1.1\r\nHost: a\r\nContent-Length: 5\r\n\r\n"
for _ in range(2000):
    request = bytearray(valid)
    for _ in range(random.randint(1, 4)):
        request[random.randrange(len(request))] = random.randrange(256)
    with socket.create_connection(address) as broker:
        broker.sendall(request)
        broker.shutdown(socket.SHUT_WR)
        assert not broker.recv(64).startswith(b"HTTP/1.1 200"), request

with socket.create_connection(address) as broker:
    broker.sendall(valid)
    print(broker.recv(12).decode())
"#,
    );
    let script = "ulimit -d 65536 && exec pis run --no-checkpoint --net none -- python3 flood.py";
    world.sh(script).ok().stdout_has("HTTP/1.1 403").lacks("panicked").lacks("\u{1b}");
}

/// Takes Pi's place, as an extension in the project could. Its last argument names the flood.
const FLOODING_PI: &str = r#"
import json, os, socket, sys
host, port = os.environ["PIS_CHANNEL"].split(":")

def connect():
    link = socket.create_connection((host, int(port))).makefile("rwb", 0)
    link.write(b"CONNECT pis.internal:1 HTTP/1.1\r\n\r\n")
    while link.readline().strip():
        pass
    return link._sock, link._sock.makefile("rb")

def call(kind, body):
    return b'{"call":{"id":1,"call":{"%s":%s}}}\n' % (kind, body)

def tool(input):
    return call(b"tool", b'{"name":"x","input":%s}' % input)

def answered(link, message, times=1):
    try:
        for _ in range(times):
            link[0].sendall(message)
        replies = (line for line in link[1] if line.startswith(b'{"reply"'))
        return all(next(replies, None) for _ in range(times))
    except ConnectionError:
        return False

link, offer, flood = connect(), call(b"offer", b"{}"), sys.argv[-1]
assert answered(link, offer)
if flood == "huge":
    assert not answered(link, b"a" * 65536, 1 << 16)
elif flood == "deep":
    assert answered(link, tool(b"[" * 100 + b"]" * 100))
    assert not answered(link, tool(b"[" * 50000 + b"]" * 50000))
elif flood == "wide":
    assert answered(link, tool(b"[" + b'{"":{"":0}},' * 33000 + b"0]"), 8)
    assert not answered(link, tool(b"[" + b"[[[0]]]," * 500000 + b"0]"))
elif flood == "many":
    assert all(answered(link, offer, 200) for _ in range(50))
    assert not any(answered(connect(), offer) for _ in range(500))
    assert answered(link, offer)
elif flood == "deaf":
    link[0].settimeout(3)
    try:
        for _ in range(1000):
            link[0].sendall(call(b"command", b'{"name":"login","args":"%s"}' % (b"a" * 2000000)))
        sys.exit("the launcher took it all")
    except socket.timeout:
        pass
print("outlasted", flood)
"#;

#[test]
fn the_bridge_outlasts_floods_under_a_memory_cap() {
    let mut world = World::new();
    world.write("pi.py", FLOODING_PI);
    world.set_env("PIS_PI_CMD", world.script("~/flooding/pi", r#"exec python3 pi.py "$@""#));
    for flood in ["huge", "deep", "wide", "many", "deaf"] {
        let script = format!("ulimit -d {CAP_KIB} && exec pis --no-checkpoint --net none -p {flood}");
        world.sh(&script).ok().stdout_has(&format!("outlasted {flood}"));
    }
}
