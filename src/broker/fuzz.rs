//! Fuzz targets for what a sandbox sends to the broker, and for the mask.

use bytes::Bytes;
use memchr::memmem;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

use super::mask::Mask;
use super::{Broker, Config, Endpoint, Secret};
use crate::base::fuzz::{Target, block_on};
use crate::profile::NetworkMode;

pub const TARGETS: &[Target] = &[
    Target {
        name: "proxy",
        seeds: &[
            "CONNECT example.invalid:443 HTTP/1.1\r\nHost: a\r\n\r\n",
            "POST http://me@a.invalid:81/b?c HTTP/1.1\r\nContent-Length: 1\r\n\r\nxGET / HTTP/1.0\r\n\r\n",
        ],
        check: proxy,
    },
    Target {
        name: "authority",
        seeds: &["Example.invalid.:443", "[::ffff:1.2.3.4]:1", "0x7f.1"],
        check: authority,
    },
    Target { name: "base-path", seeds: &["/v1/a/./b", "/v1/%2E%2e/a", "/v1/a\\.%2e"], check: base_path },
    Target {
        name: "mask",
        seeds: &["made-up-key\n\u{1}\u{3}\u{7}\nmade-$ and $$ made-u", "abababab\n\u{2}\nab$ab"],
        check: mask,
    },
];

/// With no network, every answer is a refusal. Such a broker looks nothing up and connects to nothing.
fn proxy(input: &[u8]) {
    let (allow, allow_file, providers, channel, log) = Default::default();
    let config = Config { mode: NetworkMode::None, allow, allow_file, providers, channel, log };
    let (broker, mut answer) = (Broker::new(config), Vec::new());
    block_on(async {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let mut client = TcpStream::connect(listener.local_addr().unwrap()).await.unwrap();
        // Closed connections would otherwise use up the ports.
        client.set_zero_linger().unwrap();
        client.write_all(input).await.unwrap();
        let (server, _) = listener.accept().await.unwrap();
        let listen = async {
            tokio::task::yield_now().await;
            let _ = client.shutdown().await;
            client.read_to_end(&mut answer).await
        };
        let _ = tokio::join!(broker.serve_proxy(server), listen);
    });
    let answer = String::from_utf8_lossy(&answer);
    let mut statuses = answer.lines().filter_map(|line| line.strip_prefix("HTTP/1.")?.get(2..3));
    assert!(statuses.all(|class| class == "4") && !answer.contains('\u{1b}'), "{answer}");
    assert!(
        broker.refused().iter().all(|refusal| refusal.target.bytes().all(|byte| byte.is_ascii_graphic()))
    );
}

/// The rules judge the host that a URL parser finds, in a spelling that means the same again.
fn authority(input: &[u8]) {
    let text = String::from_utf8_lossy(input);
    let Some(target) = super::Target::parse(&text, Some(80)) else { return };
    assert_eq!(super::Target::parse(&target.to_string(), None).as_ref(), Some(&target));
    if let Ok(endpoint) = format!("http://{text}/").parse::<Endpoint>() {
        assert_eq!(endpoint.target, target);
    }
}

/// A path that gets a credential is still below the base URL once a server has tidied it.
fn base_path(input: &[u8]) {
    let endpoint: Endpoint = "https://example.invalid/v1".parse().unwrap();
    if let Some(uri) = hyper::Uri::try_from(input).ok().filter(|uri| endpoint.covers(uri.path())) {
        let url = url::Url::parse(&format!("https://example.invalid{}", uri.path())).unwrap();
        assert_eq!(url.path_segments().unwrap().next(), Some("v1"));
    }
}

/// The lines are a secret, the lengths of chunks, and a stream in which `$` stands for the secret.
fn mask(input: &[u8]) {
    let text = String::from_utf8_lossy(input);
    let [secret, lengths, stream] = text.splitn(3, '\n').collect::<Vec<_>>()[..] else { return };
    if !(8..64).contains(&secret.len()) || secret.contains(|c: char| c.is_whitespace() || c == '*') {
        return;
    }
    let (stream, mut out) = (Bytes::from(stream.replace('$', secret)), Vec::new());
    let (mut mask, mut rest) = (Mask::new([Secret::new(secret)].iter(), true), stream.clone());
    for length in lengths.bytes().chain([1]).cycle() {
        if rest.is_empty() {
            break;
        }
        out.extend(mask.feed(rest.split_to(rest.len().min(length.into()))));
    }
    out.extend(mask.finish());
    assert!(memmem::find(&out, secret.as_bytes()).is_none());
    assert!(
        out.len() == stream.len() && out.iter().zip(&stream).all(|(got, sent)| got == sent || *got == b'*')
    );
    assert!(out == stream || memmem::find(&stream, secret.as_bytes()).is_some());
}
