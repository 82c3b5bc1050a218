//! A stand-in for a network between two processes.

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};

/// Joins each caller to `target` until the test ends. What `target` sends is held back for `delay`.
pub fn relay(listener: TcpListener, target: SocketAddr, delay: Duration) {
    tokio::spawn(async move {
        while let Ok((caller, _)) = listener.accept().await {
            tokio::spawn(join(caller, target, delay));
        }
    });
}

async fn join(mut caller: TcpStream, target: SocketAddr, delay: Duration) -> io::Result<()> {
    let mut callee = TcpStream::connect(target).await?;
    caller.set_nodelay(true).and(callee.set_nodelay(true))?;
    let ((mut questions, mut to_caller), (answers, mut to_callee)) = (caller.split(), callee.split());
    let answer = async {
        let mut answers = BufReader::new(answers);
        while let bytes @ [_, ..] = answers.fill_buf().await? {
            tokio::time::sleep(delay).await;
            let written = to_caller.write(bytes).await?;
            answers.consume(written);
        }
        Ok(())
    };
    tokio::select! {
        asked = tokio::io::copy(&mut questions, &mut to_callee) => asked.map(drop),
        answered = answer => answered,
    }
}
