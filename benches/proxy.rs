//! Passing a path on, compared with nginx's `proxy_pass`. Both open a connection to the upstream for each request.

use crate::comparison::Candidate;
use crate::load::Target;
use crate::support::folder_with;
use crate::support::process::free_address;
use crate::support::services::Service;
use crate::{compare, kraal};

pub fn run() {
    let [upstream, address] = [(); 2].map(|()| free_address());
    let files = folder_with(&[("small.bin", &"a".repeat(1 << 10)), ("large.bin", &"a".repeat(1 << 20))]);
    let _upstream = Service::nginx(files, upstream, "sendfile on;", &format!("listen {upstream}; root .;"));
    let passing = format!("listen {address}; location / {{ proxy_pass http://{upstream}; proxy_http_version 1.1; }}");
    let nginx = Service::nginx(folder_with(&[]), address, "", &passing);
    let kraal = kraal(1, &format!("proxy = [{{ paths = ['/'], to = '{upstream}' }}]"));
    for (title, path) in [("1 KiB that is passed on", "/small.bin"), ("1 MiB that is passed on", "/large.bin")] {
        let target = Target { address, host: "classic", path, gzip: false };
        let theirs = Candidate { name: "nginx".into(), target, processes: vec![nginx.process.0.id()] };
        compare(title, &[theirs, Candidate::kraal("proxy", &kraal, "classic", path)], 16);
    }
}
