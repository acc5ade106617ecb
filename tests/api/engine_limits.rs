//! What native PHP manages within its default limits, the guest manages too.

use super::{debian_php, kraal_run};
use crate::support::process::output_of;
use crate::support::{Tenant, in_parallel};

#[test]
fn patterns_reach_pcres_limits_as_they_do_with_the_jit_and_without_it() {
    for jit in ["pcre.jit=1", "pcre.jit=0"] {
        let [native, own] = [debian_php(), kraal_run()].map(|mut php| output_of(php.args(["-d", jit, "patterns.php"])));
        assert_eq!(own, native, "{jit}");
    }
    let lazy = r"echo preg_match('/<a>.*?<\/a>/s', '<a>' . str_repeat('x', 1500000) . '</a>');";
    assert_eq!(output_of(kraal_run().args(["-r", lazy])), "1");
}

#[test]
fn recursion_goes_about_as_deep_as_in_native_php() {
    assert_eq!(output_of(debian_php().arg("depth.php")), "done");
    for tenant in [Tenant::classic(), Tenant::worker()] {
        assert_eq!(tenant.serve().get("/api/depth.php").outcome(), (200, "done"));
    }
}

#[test]
fn concurrent_requests_of_one_worker_each_serialize_a_long_chain() {
    let server = Tenant::worker().with("workers = 1").serve();
    let code = "for (apcu_inc('here'); apcu_fetch('here') < 3; oxphp_usleep(1000));
        for ($chain = null, $i = 0; $i < 3000; $i++) $chain = (object) ['next' => $chain];
        return unserialize(serialize($chain)) == $chain && json_encode($chain, depth: 4000);";
    assert_eq!(in_parallel(3, |_| server.evaluate(code)), [true; 3]);
}

#[test]
fn the_stack_that_a_deep_recursion_has_touched_is_given_back() {
    let server = Tenant::worker().with("workers = 1").serve();
    let resident = "return OxPHP\\Server\\Worker::current()->rss();";
    let deep = "for ($nested = [], $i = 0; $i < 30000; $i++) $nested = [$nested]; $text = serialize($nested);
        unserialize($text, ['max_depth' => 0]); return OxPHP\\Server\\Worker::current()->rss();";
    let [during, after] = [deep, resident].map(|code| server.evaluate(code).as_u64().unwrap());
    assert!(after + (3 << 20) < during, "{during} {after}");
}
