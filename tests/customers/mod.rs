//! What a host needs for each customer: usage to bill, logs of their own, and files shared with their SFTP user.

mod logs;
mod sftp;
mod usage;
