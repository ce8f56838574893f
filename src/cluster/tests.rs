use std::io::Write;
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;

use arrow::array::Int64Array;

use super::{ClusterConfig, Hosts, Link, MorselHeader, Recipients, connect};
use crate::data::Rows;
use crate::spill::MemoryPool;

fn configs(count: usize) -> Vec<ClusterConfig> {
    let listeners: Vec<TcpListener> = (0..count).map(|_| TcpListener::bind("127.0.0.1:0").unwrap()).collect();
    let hosts =
        Hosts::on_loopback(&listeners.iter().map(|listener| listener.local_addr().unwrap().port()).collect::<Vec<_>>());
    let config = |(index, listener)| ClusterConfig {
        hosts: hosts.clone(),
        index,
        listener,
        secret: "secret".into(),
        tls: None,
        timeout: super::START_TIMEOUT,
        shares_sinks: false,
        plan: "plan".into(),
        on_loss: Box::new(|loss| {
            eprintln!("{loss}");
            std::process::exit(1)
        }),
        on_wake: Box::new(|_| {}),
    };
    listeners.into_iter().enumerate().map(config).collect()
}

fn run_each<T: Send>(configs: Vec<ClusterConfig>, work: impl Fn(&Link) -> T + Sync) -> Vec<T> {
    let run_process = |config| {
        let link = connect(config, |_| {}).unwrap();
        let outcome = work(&link);
        link.barrier(None);
        outcome
    };
    std::thread::scope(|scope| {
        let threads: Vec<_> = configs.into_iter().map(|config| scope.spawn(|| run_process(config))).collect();
        threads.into_iter().map(|thread| thread.join().unwrap()).collect()
    })
}

/// Runs the work once for each process of a cluster whose processes are threads.
pub fn in_cluster<T: Send>(count: usize, work: impl Fn(&Link) -> T + Sync) -> Vec<T> {
    run_each(configs(count), work)
}

#[test]
fn a_barrier_brings_all_that_was_sent_before_it_also_past_the_window_and_the_memory() {
    let rows = Rows::new(vec![Arc::new(Int64Array::from_iter_values(0..100_000))], 100_000);
    in_cluster(3, |link| {
        let (index, next) = (link.share.index, (link.share.index + 1) % 3);
        link.reset_inbox(&MemoryPool::new(4 << 20, 1));
        link.barrier(None);
        for round in 0..2 {
            for task in 0..20 {
                link.send_rows(
                    next,
                    MorselHeader { vertex: round, partition: 7, sender: 0, sequence: [task, 1], split: 9 },
                    &rows,
                )
                .unwrap();
            }
            let payloads = link.barrier(Some((Recipients::All, vec![index as u8, round as u8])));
            let others = (0..3).filter(|&other| other != index);
            assert_eq!(payloads, others.map(|other| (other, vec![other as u8, round as u8])).collect::<Vec<_>>());
            let received = link.take_rows(round).unwrap();
            assert_eq!(
                received.iter().map(|(header, _)| header.sequence[0]).collect::<Vec<_>>(),
                (0..20).collect::<Vec<_>>()
            );
            assert_eq!(received[19].0.sender as usize, (index + 2) % 3);
            assert_eq!(received[19].1.load().unwrap().columns, rows.columns);
        }
    });
}

#[test]
fn strangers_and_impostors_are_turned_away_and_the_start_goes_on() {
    let mut both = configs(2);
    let (second, first) = (both.pop().unwrap(), both.pop().unwrap());
    let hosts = first.hosts.clone();
    let mut strangers: Vec<TcpStream> = (0..100).map(|_| TcpStream::connect(hosts.address(0)).unwrap()).collect();
    strangers[99].write_all(&[7; 500]).unwrap();
    let first = std::thread::spawn(|| run_each(vec![first], |link| link.barrier(None)));
    let impostor = |change: fn(&mut ClusterConfig)| {
        let mut impostor = ClusterConfig { hosts: hosts.clone(), ..configs(2).remove(1) };
        change(&mut impostor);
        connect(impostor, |_| {}).err().unwrap().to_string()
    };
    assert!(impostor(|config| config.secret = "guess".into()).contains("TRQ_TOKEN"));
    assert!(impostor(|config| config.plan = "other".into()).contains("different plans"));
    run_each(vec![second], |link| link.barrier(Some((Recipients::Leader, vec![5]))));
    assert_eq!(first.join().unwrap(), [[(1, vec![5])]]);
}

#[test]
fn a_connection_is_closed_although_its_last_words_are_unread() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let mut caller = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
    let connection = super::connection::Connection::plain(listener.accept().unwrap().0);
    caller.write_all(b"lost").unwrap();
    connection.socket.peek(&mut [0]).unwrap();
    assert!(!connection.is_closed());
    drop(caller);
    let start = std::time::Instant::now();
    while !connection.is_closed() {
        assert!(start.elapsed().as_secs() < 60);
        std::thread::yield_now();
    }
}

#[test]
fn a_hosts_file_is_checked() {
    let hosts = Hosts::parse("\u{feff}# two\r\nlocalhost:1 # first\r\n\r\n [::1]:2", "h").unwrap();
    assert_eq!((hosts.len(), hosts.address(1), hosts.are_all_on_loopback()), (2, "[::1]:2", true));
    assert!(!Hosts::parse("127.0.0.1:1\nnode:1", "h").unwrap().are_all_on_loopback());
    for (text, problem) in [("", "no process"), ("a:1\nb", "h:2"), ("a:1\na:1", "two processes"), ("a:0", "HOST:PORT")]
    {
        assert!(Hosts::parse(text, "h").err().unwrap().to_string().contains(problem));
    }
}
