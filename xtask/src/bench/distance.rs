//! A loopback port that passes bytes on to another after a delay, like a long link.

use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, Shutdown, TcpListener, TcpStream};
use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

/// Together these let 8 MB be under way, about the largest window that Linux gives a connection.
const PIECE_BYTES: usize = 128 << 10;
const PIECES: usize = 64;

pub fn port_to(port: u16, round_trip: Duration) -> io::Result<u16> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
    let near = listener.local_addr()?.port();
    thread::spawn(move || -> io::Result<()> {
        for client in listener.incoming() {
            let (client, server) = (client?, TcpStream::connect((Ipv4Addr::LOCALHOST, port))?);
            delay(client.try_clone()?, server.try_clone()?, round_trip / 2)?;
            delay(server, client, round_trip / 2)?;
        }
        Ok(())
    });
    Ok(near)
}

fn delay(mut from: TcpStream, mut to: TcpStream, by: Duration) -> io::Result<()> {
    to.set_nodelay(true)?;
    let (sender, under_way) = mpsc::sync_channel(PIECES);
    thread::spawn(move || {
        let mut piece = vec![0; PIECE_BYTES];
        while let Ok(count @ 1..) = from.read(&mut piece)
            && sender.send((Instant::now() + by, piece[..count].to_vec())).is_ok()
        {}
    });
    thread::spawn(move || {
        for (due, piece) in under_way {
            thread::sleep(due.saturating_duration_since(Instant::now()));
            to.write_all(&piece)?;
        }
        to.shutdown(Shutdown::Write)
    });
    Ok(())
}
