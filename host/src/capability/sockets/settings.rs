//! The socket options that a guest may set and read.

use super::Result;
use crate::descriptor::Socket;
use crate::wit::Error;
use crate::wit::sockets::{Family, Setting};
use rustix::net::{AddressFamily, sockopt};
use std::time::Duration;

/// The largest buffer that a socket may ask the kernel for, since that memory is outside the tenant's limit. A larger
/// size is reduced to it, as Linux reduces one to `wmem_max`. It is Debian's value of that, and the kernel doubles it.
const MAX_BUFFER: u32 = 208 << 10;

/// Whether the value is kept here, and not given to the kernel.
fn is_kept(socket: &Socket, setting: Setting) -> bool {
    match setting {
        // These govern only the private loopback. In the kernel, they could let a socket share another tenant's port.
        Setting::ReuseAddress | Setting::ReusePort => true,
        // The kernel would block one of the host's threads in `close`. It sends the rest in the background instead.
        Setting::Linger => true,
        Setting::KeepAlive | Setting::Broadcast | Setting::InlineUrgent => false,
        // A connection that the server has passed to a daemon comes with a size that is kept, and so stays small.
        Setting::SendBuffer => socket.settings.lock().iter().any(|(kept, _)| *kept == setting),
        Setting::ReceiveBuffer => false,
        // A connection inside this process has no TCP or IP to tune.
        _ => socket.family != Family::Unix && sockopt::socket_domain(socket) == Ok(AddressFamily::UNIX),
    }
}

pub fn set(socket: &Socket, setting: Setting, value: i32) -> Result<()> {
    let on = value != 0;
    if setting == Setting::Linger {
        sockopt::set_socket_linger(socket, (value == 0).then_some(Duration::ZERO))?;
    }
    if is_kept(socket, setting) {
        let is_switch = matches!(setting, Setting::ReuseAddress | Setting::ReusePort | Setting::NoDelay);
        let mut kept = socket.settings.lock();
        kept.retain(|(other, _)| *other != setting);
        kept.push((setting, if is_switch { on.into() } else { value }));
        return Ok(());
    }
    let count = || u32::try_from(value).map_err(|_| Error::Invalid);
    let seconds = || count().map(|seconds| Duration::from_secs(seconds.into()));
    let size = value.cast_unsigned().min(MAX_BUFFER) as usize;
    Ok(match setting {
        Setting::KeepAlive => sockopt::set_socket_keepalive(socket, on),
        Setting::Broadcast => sockopt::set_socket_broadcast(socket, on),
        Setting::InlineUrgent => sockopt::set_socket_oobinline(socket, on),
        Setting::SendBuffer => sockopt::set_socket_send_buffer_size(socket, size),
        Setting::ReceiveBuffer => sockopt::set_socket_recv_buffer_size(socket, size),
        Setting::NoDelay => sockopt::set_tcp_nodelay(socket, on),
        Setting::Cork => sockopt::set_tcp_cork(socket, on),
        Setting::QuickAck => sockopt::set_tcp_quickack(socket, on),
        Setting::KeepIdle => sockopt::set_tcp_keepidle(socket, seconds()?),
        Setting::KeepInterval => sockopt::set_tcp_keepintvl(socket, seconds()?),
        Setting::KeepCount => sockopt::set_tcp_keepcnt(socket, count()?),
        Setting::UserTimeout => sockopt::set_tcp_user_timeout(socket, count()?),
        Setting::TimeToLive => sockopt::set_ip_ttl(socket, count()?),
        Setting::HopLimit => sockopt::set_ipv6_unicast_hops(socket, value.try_into().ok()),
        Setting::OnlyIpv6 => sockopt::set_ipv6_v6only(socket, on),
        Setting::ReuseAddress | Setting::ReusePort | Setting::Linger => Ok(()),
    }?)
}

pub fn get(socket: &Socket, setting: Setting) -> Result<i32> {
    let kept = |unset| socket.settings.lock().iter().find(|pair| pair.0 == setting).map_or(unset, |pair| pair.1);
    let value: u64 = match setting {
        Setting::Linger => return Ok(kept(-1)),
        Setting::ReuseAddress | Setting::ReusePort => return Ok(kept(0)),
        _ if is_kept(socket, setting) => return Ok(kept(0)),
        Setting::KeepAlive => sockopt::socket_keepalive(socket)?.into(),
        Setting::Broadcast => sockopt::socket_broadcast(socket)?.into(),
        Setting::InlineUrgent => sockopt::socket_oobinline(socket)?.into(),
        Setting::SendBuffer => sockopt::socket_send_buffer_size(socket)? as u64,
        Setting::ReceiveBuffer => sockopt::socket_recv_buffer_size(socket)? as u64,
        Setting::NoDelay => sockopt::tcp_nodelay(socket)?.into(),
        Setting::Cork => sockopt::tcp_cork(socket)?.into(),
        Setting::QuickAck => sockopt::tcp_quickack(socket)?.into(),
        Setting::KeepIdle => sockopt::tcp_keepidle(socket)?.as_secs(),
        Setting::KeepInterval => sockopt::tcp_keepintvl(socket)?.as_secs(),
        Setting::KeepCount => sockopt::tcp_keepcnt(socket)?.into(),
        Setting::UserTimeout => sockopt::tcp_user_timeout(socket)?.into(),
        Setting::TimeToLive => sockopt::ip_ttl(socket)?.into(),
        Setting::HopLimit => sockopt::ipv6_unicast_hops(socket)?.into(),
        Setting::OnlyIpv6 => sockopt::ipv6_v6only(socket)?.into(),
    };
    Ok(value.try_into().unwrap_or(i32::MAX))
}
