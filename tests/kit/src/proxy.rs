//! A bad network between Rowtide and one of the test's servers, on loopback.

use std::io::{Read, Write};
use std::net::{Ipv4Addr, Shutdown, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use rowtide_servers::free_port;

use crate::wait_for;

/// A TCP proxy to a port on loopback.
///
/// A Kafka client goes wherever the broker tells it to, so a broker behind a proxy is started with
/// `KafkaOptions::advertising`, and its proxy with [`Proxy::between`].
pub struct Proxy {
    port: u16,
    network: Arc<Network>,
}

#[derive(Default)]
struct Network {
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    server: u16,
    links: Vec<Arc<Link>>,
    delay: Duration,
    stalled: bool,
    refusing: bool,
    closed: bool,
}

/// One client's connection, and ours to the server on its behalf.
struct Link {
    sockets: [TcpStream; 2],
    swallowing: AtomicBool,
}

impl Proxy {
    /// Forwards a free port to `server`.
    pub fn to(server: u16) -> Self {
        Self::between(free_port(), server)
    }

    /// Forwards `port` to `server`.
    pub fn between(port: u16, server: u16) -> Self {
        // A child that another thread is starting holds our closed sockets until its `exec`.
        let listen = || TcpListener::bind((Ipv4Addr::LOCALHOST, port)).ok();
        let listener = wait_for("the proxy's port to be free", listen);
        let network = Arc::<Network>::default();
        network.state().server = server;
        let accepting = Arc::clone(&network);
        thread::spawn(move || accepting.accept(&listener));
        Self { port, network }
    }

    pub fn port(&self) -> u16 {
        self.port
    }

    /// Closes today's connections on both sides. New ones work.
    pub fn cut(&self) {
        for link in self.network.state().links.drain(..) {
            link.close();
        }
    }

    /// Cuts, and sends new connections to another server: a failover.
    pub fn redirect(&self, server: u16) {
        self.network.state().server = server;
        self.cut();
    }

    /// Cuts, and hangs up on new connections until [`resume`](Self::resume): an outage.
    pub fn refuse(&self) {
        self.network.state().refusing = true;
        self.cut();
    }

    /// Today's connections lose every byte from now on, and neither side learns of the other's
    /// close. New ones work.
    pub fn half_open(&self) {
        for link in &self.network.state().links {
            link.swallowing.store(true, SeqCst);
        }
    }

    /// Closes the clients' side of what is half open, as their own system does in the end.
    pub fn give_up_half_open(&self) {
        let state = self.network.state();
        for link in state.links.iter().filter(|it| it.swallowing.load(SeqCst)) {
            let _ = link.sockets[0].shutdown(Shutdown::Both);
        }
    }

    /// Holds all bytes back until [`resume`](Self::resume), and loses none.
    pub fn stall(&self) {
        self.network.state().stalled = true;
    }

    /// Ends a stall or an outage.
    pub fn resume(&self) {
        let mut state = self.network.state();
        (state.stalled, state.refusing) = (false, false);
        self.network.changed.notify_all();
    }

    /// Delays bytes by `one_way` in each direction, while others follow behind them.
    pub fn delay(&self, one_way: Duration) {
        self.network.state().delay = one_way;
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.network.state().closed = true;
        self.cut();
        self.resume();
        // Wakes the thread that accepts, so that it ends.
        let _ = TcpStream::connect((Ipv4Addr::LOCALHOST, self.port));
    }
}

impl Network {
    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().expect("nothing panics under this lock")
    }

    fn accept(self: Arc<Self>, listener: &TcpListener) {
        for client in listener.incoming().flatten() {
            let mut state = self.state();
            if state.closed {
                return;
            }
            if state.refusing {
                continue;
            }
            let Ok(server) = TcpStream::connect((Ipv4Addr::LOCALHOST, state.server)) else {
                continue;
            };
            let link = Arc::new(Link {
                sockets: [client, server],
                swallowing: false.into(),
            });
            // A link that only this list holds has ended, unless it must seem open.
            state
                .links
                .retain(|it| Arc::strong_count(it) > 1 || it.swallowing.load(SeqCst));
            state.links.push(Arc::clone(&link));
            for from in [0, 1] {
                let (network, link) = (Arc::clone(&self), Arc::clone(&link));
                thread::spawn(move || network.carry(&link, from));
            }
        }
    }

    /// Carries one direction. Reading runs ahead of writing, so that delay does not cap the rate.
    fn carry(&self, link: &Link, from: usize) {
        let (mut source, mut sink) = (&link.sockets[from], &link.sockets[1 - from]);
        let _ = sink.set_nodelay(true);
        let (sender, in_flight) = mpsc::sync_channel(256);
        thread::scope(|scope| {
            scope.spawn(move || {
                let mut buffer = vec![0; 256 * 1024];
                while let Ok(length @ 1..) = source.read(&mut buffer) {
                    let due = Instant::now() + self.state().delay;
                    if sender.send((due, buffer[..length].to_vec())).is_err() {
                        break;
                    }
                }
            });
            for (due, bytes) in in_flight {
                thread::sleep(due.saturating_duration_since(Instant::now()));
                drop(self.changed.wait_while(self.state(), |state| state.stalled));
                if !link.swallowing.load(SeqCst) && sink.write_all(&bytes).is_err() {
                    link.close();
                    break;
                }
            }
            if !link.swallowing.load(SeqCst) {
                let _ = sink.shutdown(Shutdown::Write);
            }
        });
    }
}

impl Link {
    fn close(&self) {
        for socket in &self.sockets {
            let _ = socket.shutdown(Shutdown::Both);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::io::ErrorKind::WouldBlock;

    use super::*;

    /// A proxy, and both ends of a connection that has been seen to work through it.
    fn connected() -> (Proxy, TcpStream, TcpStream) {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
        let proxy = Proxy::to(listener.local_addr().unwrap().port());
        let mut client = TcpStream::connect((Ipv4Addr::LOCALHOST, proxy.port())).unwrap();
        let (mut server, _) = listener.accept().unwrap();
        server.write_all(b"x").unwrap();
        client.read_exact(&mut [0]).unwrap();
        (proxy, client, server)
    }

    fn is_silent(mut socket: &TcpStream) -> bool {
        socket
            .set_read_timeout(Some(Duration::from_millis(100)))
            .unwrap();
        let silent = socket
            .read(&mut [0])
            .is_err_and(|error| error.kind() == WouldBlock);
        socket.set_read_timeout(None).unwrap();
        silent
    }

    #[test]
    fn a_stall_holds_bytes_and_loses_none() {
        let (proxy, mut client, server) = connected();
        proxy.stall();
        client.write_all(b"held").unwrap();
        drop(client);
        assert!(is_silent(&server));
        proxy.resume();
        assert_eq!(std::io::read_to_string(server).unwrap(), "held");
    }

    #[test]
    fn a_half_open_link_hides_bytes_and_the_close_until_it_is_cut() {
        let (proxy, client, mut server) = connected();
        proxy.half_open();
        server.write_all(b"lost").unwrap();
        drop(server);
        assert!(is_silent(&client));
        proxy.cut();
        assert_eq!(std::io::read_to_string(client).unwrap(), "");
    }
}
