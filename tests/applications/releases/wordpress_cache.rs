//! WordPress behind the page cache, as `kraal init` sets it up.

use super::super::browser::{Browser, assert_shows};
use super::{HOST, PASSWORD, Site};
use crate::support::services::Service;
use crate::support::{checkout, eventually, wait_until};
use std::fs;

const POST: &str = "/?p=1";

impl Site {
    /// Runs code in WordPress, in a process of its own.
    fn in_wordpress(&self, code: &str) -> String {
        self.run(&["-r", &format!("$_SERVER['HTTP_HOST'] = '{HOST}'; {code}")])
    }

    /// What the cache does with a request, and the page.
    fn visit(&self, target: &str, header: (&str, &str)) -> (String, String) {
        let response = self.server.request_to(HOST, target).header(header.0, header.1).send();
        (response.header("cache-status").unwrap().to_owned(), response.text())
    }

    /// The page that a visitor gets next, which is then left in the cache.
    #[track_caller]
    fn next_page(&self, target: &str) -> String {
        let visit = || self.visit(target, ("Cookie", "_ga=GA1.1.1; _ga_X=1; _fbp=1"));
        let (status, page) = visit();
        // WordPress's first pages create some posts, and so are overtaken by their own purge.
        assert!(status == "kraal; hit" || (0..3).any(|_| visit().0 == "kraal; hit"), "{target}: {}", visit().0);
        page
    }

    #[track_caller]
    fn assert_cached(&self) {
        assert_eq!(self.visit(POST, ("Accept", "text/html")).0, "kraal; hit");
    }
}

#[test]
fn wordpress_is_cached_for_visitors_and_each_kind_of_edit_shows_at_once() {
    let mariadb = Service::mariadb();
    let site =
        Site::start("wordpress", "WordPress", &["--database", &format!("unix:{}", mariadb.file("socket").display())]);
    // The job is held back until the test needs it.
    site.server.edit_manifest(|manifest| manifest.replace("* * * * *", "0 0 29 2 *"));
    site.sql(&mariadb, "CREATE DATABASE wordpress");
    let fixture = |name| fs::read_to_string(checkout().join("tests/fixtures").join(name)).unwrap();
    site.write("wp-config.php", &fixture("wordpress/wp-config.php"));
    site.write("wp-content/mu-plugins/test.php", &fixture("wordpress-tools/cached.php"));
    site.in_wordpress(&format!(
        "define('WP_INSTALLING', true); define('WP_SITEURL', 'http://{HOST}'); function wp_new_blog_notification() {{}}
        require 'wp-load.php'; require 'wp-admin/includes/upgrade.php';
        wp_install('Kraal', 'ada', 'ada@{HOST}', true, '', '{PASSWORD}');
        update_option('permalink_structure', ''); update_option('comment_previously_approved', 0);"
    ));
    assert!(site.server.kraal(&["reload"]).0);
    let mut admin = site.browser();
    admin.get("/wp-login.php");
    admin.submit(&[("log", "ada"), ("pwd", PASSWORD), ("redirect_to", "/wp-admin/admin-ajax.php?action=rest-nonce")]);
    let nonce = admin.page.clone();

    assert!(site.next_page(POST).contains("Hello world!"));
    assert_only_public_pages_are_shared(&site, &mut admin);

    let route = format!("/?rest_route=/wp/v2/posts/1&_wpnonce={nonce}");
    assert_shows(admin.post(&route, &[("content", "By the API")]), "By the API");
    assert!(site.next_page(POST).contains("By the API"));

    let rest = |route: &str| format!("/?rest_route=/wp/v2/{route}&_wpnonce={nonce}");
    assert_shows(admin.post(&rest("settings"), &[("title", "By a setting")]), "By a setting");
    assert!(site.next_page(POST).contains("By a setting"));

    // An anonymous request stands for a webhook, and so each of these edits has only its own hook to purge it.
    let menu = "wp_update_nav_menu_item(wp_get_nav_menu_object('Main')->term_id, 0,
        ['menu-item-title' => 'By a menu', 'menu-item-url' => '/', 'menu-item-status' => 'publish']);";
    site.in_wordpress("require 'wp-load.php'; wp_create_nav_menu('Main'); wp_insert_term('By a term', 'category');");
    for (name, code) in [("menu", menu), ("term", "wp_set_object_terms(1, 'By a term', 'category');")] {
        site.write(&format!("{name}.php"), &format!("<?php require 'wp-load.php'; {code}"));
        let shown = format!("By a {name}");
        assert!(!site.next_page(POST).contains(&shown));
        site.visit(&format!("/{name}.php"), ("Accept", "text/html"));
        assert!(site.next_page(POST).contains(&shown), "{name}");
    }

    let comment = |text: &str| {
        let fields = [("comment_post_ID", "1"), ("author", "Bo"), ("email", "bo@site.example"), ("comment", text)];
        site.browser().post("/wp-comments-post.php", &fields);
    };
    comment("By a reader");
    assert!(site.next_page(POST).contains("By a reader"));
    comment("http://a.example http://b.example http://c.example");
    assert_eq!(site.sql(&mariadb, "SELECT COUNT(*) FROM wordpress.wp_comments WHERE comment_approved = '0'"), "1");
    site.assert_cached();

    site.in_wordpress("require 'wp-load.php'; update_option('blogname', 'By a command');");
    assert!(site.next_page(POST).contains("By a command"));
    site.in_wordpress(
        "require 'wp-load.php'; $wpdb->query(\"UPDATE wp_posts SET post_title = 'By SQL' WHERE ID = 1\");",
    );
    assert!(site.next_page(POST).contains("By SQL"));

    site.in_wordpress(
        "require 'wp-load.php'; $post = ['post_title' => 'By cron', 'post_status' => 'future', 'post_date' => '2099-01-01'];
        $id = wp_insert_post($post); _set_cron_array([]); wp_schedule_single_event(time(), 'publish_future_post', [$id]);
        $wpdb->update('wp_posts', ['post_date_gmt' => $now = gmdate('Y-m-d H:i:s'), 'post_date' => $now], ['ID' => $id]);",
    );
    // A reload empties the cache, so the job waits for a file instead.
    site.server.edit_manifest(|manifest| {
        manifest.replace("0 0 29 2 *", "* * * * * *").replace("is_file('wp-config.php')", "is_file('go')")
    });
    assert!(site.server.kraal(&["reload"]).0);
    assert!(!site.next_page("/").contains("By cron"));
    site.write("go", "");
    let published = "SELECT COUNT(*) FROM wordpress.wp_posts WHERE post_title = 'By cron' AND post_status = 'publish'";
    wait_until("the job", || site.sql(&mariadb, published) == "1");
    eventually("the post to show", || site.visit("/", ("Accept", "text/html")).1.find("By cron"));
}

fn assert_only_public_pages_are_shared(site: &Site, admin: &mut Browser) {
    assert_shows(admin.get(POST), "Howdy");
    for name in
        ["comment_author_1", "wp-postpass_1", "woocommerce_items_in_cart", "wp_woocommerce_session_1", "unknown"]
    {
        assert_eq!(site.visit(POST, ("Cookie", &format!("_ga=1; {name}=1"))).0, "kraal; fwd=bypass; detail=cookie");
    }
    let (status, page) = site.visit(POST, ("User-Agent", "Mobile Safari"));
    assert!(status.ends_with("stored") && page.contains("for a phone"), "{status}");
    for target in ["/?page_id=2", "/?s=world", "/?p=1&action=count", "/?rest_route=/wp/v2/posts/1", "/wp-login.php"] {
        assert!(site.visit(target, ("Accept", "text/html")).0.starts_with("kraal; fwd=miss; detail="), "{target}");
    }
    site.assert_cached();
    let page = site.next_page(POST);
    assert!(!page.contains("Howdy") && !page.contains("for a phone") && !page.contains("GA1.1.1"));
}
