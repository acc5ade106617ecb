//! What is common to all descriptors: reading, writing, duplicating, closing and polling.

mod poll;

use super::process;
use super::sockets::{self, Firewall};
use super::tasks::{CanWait, Tasks, wait_unless_signalled};
use crate::descriptor::{Descriptor, Descriptors, MAX_DESCRIPTORS, count, read_buffer, transferable};
use crate::filesystem::Namespace;
use crate::limits::TenantQuotas;
use crate::telemetry::{JobOutput, TenantLog};
use crate::wit::Error;
use crate::wit::descriptors::{self, Events};
use poll::{Watch, ready, ready_now};
use std::io::IsTerminal;
use std::sync::Arc;
use std::time::Duration;
use wasmtime::component::{Accessor, HasData};
use wasmtime::ensure;

/// The most lines that one write to the log takes, which bounds how long the call holds a PHP thread.
const MAX_LINES: usize = 64;

pub struct DescriptorsView<'a> {
    pub descriptors: &'a mut Descriptors,
    pub tasks: &'a mut Tasks,
    pub files: &'a Arc<Namespace>,
    pub firewall: Firewall<'a>,
    pub job_output: Option<&'a mut JobOutput>,
    pub quotas: &'a TenantQuotas,
    pub log: &'a TenantLog,
}

pub struct HasDescriptors;

impl HasData for HasDescriptors {
    type Data<'a> = DescriptorsView<'a>;
}

impl CanWait for HasDescriptors {
    fn tasks<'a>(view: Self::Data<'a>) -> &'a mut Tasks {
        view.tasks
    }
}

impl descriptors::Host for DescriptorsView<'_> {
    fn read(&mut self, number: u32, limit: u32) -> Result<Vec<u8>, Error> {
        let descriptor = self.descriptors.get(number)?;
        match **descriptor {
            Descriptor::Log(_) | Descriptor::Closed => return Ok(Vec::new()),
            Descriptor::Socket(ref socket) => {
                return sockets::receive(&self.firewall, socket, limit, false).map(|(data, _sender)| data);
            }
            // The stream is shared with other processes, so it cannot be made non-blocking.
            Descriptor::Standard(_) if ready_now(&[(Some(descriptor.clone()), Events::READABLE)])?.is_none() => {
                return Err(Error::Again);
            }
            _ => {}
        }
        let mut data = read_buffer(limit);
        rustix::io::read(descriptor.real()?, rustix::buffer::spare_capacity(&mut data))?;
        Ok(data)
    }

    fn write(&mut self, number: u32, data: Vec<u8>) -> Result<u32, Error> {
        let data = transferable(&data);
        match &**self.descriptors.get(number)? {
            &Descriptor::Log(level) => {
                let lines: Vec<_> = data.split_inclusive(|byte| *byte == b'\n').take(MAX_LINES).collect();
                for line in &lines {
                    match (&mut self.job_output, line.strip_suffix(b"\n").unwrap_or(line)) {
                        (Some(output), _) => output.add(level, line),
                        (None, []) => {}
                        (None, message) => process::log(self.log, level, message),
                    }
                }
                Ok(count(lines.iter().map(|line| line.len()).sum()))
            }
            Descriptor::File(file) => Ok(count(self.files.change_with_recount(|_| file.write(data, None))?)),
            Descriptor::Socket(socket) => Ok(self.firewall.count_traffic("sent", rustix::io::write(socket, data)?)),
            descriptor => Ok(count(rustix::io::write(descriptor.real()?, data)?)),
        }
    }

    fn duplicate(&mut self, number: u32) -> Result<u32, Error> {
        self.descriptors.insert(self.descriptors.get(number)?.clone())
    }

    fn close(&mut self, number: u32) -> Result<(), Error> {
        self.descriptors.remove(number)
    }

    fn is_terminal(&mut self, number: u32) -> bool {
        matches!(self.descriptors.get(number).map(|found| &**found), Ok(Descriptor::Standard(stream)) if stream.is_terminal())
    }
}

/// What the host allocates for each polled descriptor while the task waits.
const BYTES_FOR_A_WATCH: u64 = 32;

impl<T> descriptors::HostWithStore<T> for HasDescriptors {
    async fn poll(
        accessor: &Accessor<T, Self>,
        interests: Vec<(u32, Events)>,
        timeout: Option<u64>,
        share: bool,
    ) -> wasmtime::Result<Result<Vec<Events>, Error>> {
        ensure!(interests.len() <= MAX_DESCRIPTORS, "the guest polls more descriptors than it can have");
        let watched = accessor.with(|mut access| {
            let DescriptorsView { descriptors: open, quotas, log, .. } = access.get();
            let charge = quotas.memory.take_for(interests.len() as u64 * BYTES_FOR_A_WATCH, log, "a poll")?;
            let watches = interests.into_iter().map(|(number, events)| (open.get(number).ok().cloned(), events));
            Some((watches.collect::<Vec<Watch>>(), charge))
        });
        let Some((watches, _charge)) = watched else { return Ok(Err(Error::NoMemory)) };
        wait_unless_signalled(accessor, share, async {
            let ready = match timeout {
                Some(0) => ready_now(&watches)?,
                Some(time) => {
                    tokio::time::timeout(Duration::from_nanos(time), ready(&watches)).await.ok().transpose()?
                }
                None => Some(ready(&watches).await?),
            };
            Ok(ready.unwrap_or_else(|| vec![Events::empty(); watches.len()]))
        })
        .await
    }
}
