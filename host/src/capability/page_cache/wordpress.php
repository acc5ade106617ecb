<?php

// Connects WordPress to the page cache: marks the pages that any visitor may get, and purges when the site is edited.
// It runs just before WordPress adds its own hooks, in requests and on the command line, and defines no name.

function_exists('add_action') && (static function (): void {
    // A page is renewed after ten minutes, and is never older than a small part of the 12 hours that a nonce lasts.
    [$seconds, $staleSeconds] = [600, 3600];
    $isCommand = PHP_SAPI === 'cli';
    $hasChanged = false;

    // A parameter that WordPress does not know may ask a plugin to do something, each time.
    $isPlain = static fn ($name): bool => in_array($name, $GLOBALS['wp']->public_query_vars, true)
        || preg_match('/^(utm_\w+|query(-\d+)?-page)$/', (string) $name);
    $isRead = static fn (): bool => in_array($_SERVER['REQUEST_METHOD'] ?? 'GET', ['GET', 'HEAD'], true);
    $isView = static fn (): bool => !$isCommand && $isRead() && did_action('template_redirect')
        && array_all(array_keys($_GET), $isPlain);

    // Any page may show any post, in a list or a widget, so an edit purges them all.
    $purge = static function () use (&$hasChanged): void {
        $hasChanged = true;
        kraal_page_cache_purge();
    };
    $isShown = static fn ($post): bool => $post instanceof WP_Post
        && !in_array($post->post_status, ['auto-draft', 'draft', 'pending'], true)
        && !preg_match('/^(revision|oembed_cache|customize_changeset|scheduled-action|shop_order.*)$/', $post->post_type);
    // Plugins count visits in options and metadata. That is no edit, and must not let any visitor empty the cache.
    $isEdit = static fn ($name): bool => ($isCommand || !empty($GLOBALS['current_user']->ID) || wp_doing_cron())
        && !$isView()
        && !preg_match('/^(cron$|_(site_)?transient_|_oembed_|_edit_last$|_pingme$|_encloseme$)/', (string) $name)
        && !preg_match('/[._-]lock($|[._-])/', (string) $name);

    // A change to an approved comment cleans its post's cache too.
    add_action('clean_post_cache', static fn ($id, $post = null) => $isShown($post) && $purge(), 0, 2);
    add_action('transition_post_status', static fn ($new, $old) => $old === 'publish' && $purge(), 0, 2);
    foreach (['added', 'updated', 'deleted'] as $change) {
        add_action("{$change}_option", static fn ($name) => $isEdit($name) && $purge(), 0);
        add_action("{$change}_term_meta", static fn ($ids, $id, $name) => $isEdit($name) && $purge(), 0, 3);
        $onPostMeta = static fn ($ids, $id, $name) => $isEdit($name) && $isShown(get_post($id)) && $purge();
        add_action("{$change}_post_meta", $onPostMeta, 0, 3);
    }
    // An importer can give a post its terms without saving the post.
    foreach (['added_term_relationship', 'deleted_term_relationships'] as $change) {
        add_action($change, static fn ($id) => !$isView() && $isShown(get_post($id)) && $purge(), 0);
    }
    foreach (['add', 'update', 'delete'] as $change) {
        add_action("{$change}_site_option", static fn ($name) => $isEdit($name) && $purge(), 0);
    }
    add_action('profile_update', static fn ($id) => user_can($id, 'edit_posts') && $purge(), 0);
    $edits = [
        'created_term', 'edited_term', 'delete_term', 'deleted_user', 'switch_theme', 'upgrader_process_complete',
        'wp_update_site', 'wp_delete_site', 'woocommerce_product_set_stock', 'woocommerce_variation_set_stock',
    ];
    foreach ($edits as $edit) {
        add_action($edit, $purge, 0, 0);
    }

    // A command may write to the database with no hook, as a search and replace does.
    $isCommand && add_filter('query', static function ($query) use (&$hasChanged) {
        $writes = preg_match('/^\s*(INSERT|UPDATE|DELETE|REPLACE|TRUNCATE)\b/i', (string) $query);
        $hasChanged = $hasChanged || $writes && !wp_doing_cron() && !preg_match("/'_(site_)?transient_|'cron'/", $query);
        return $query;
    });
    // So may an editor's form, which can also change a file or a plugin's own table.
    $isEditorsForm = static fn (): bool => !$isRead()
        && ($_POST['action'] ?? '') !== 'heartbeat'
        && !str_contains(rawurldecode($_SERVER['REQUEST_URI'] ?? ''), '/autosaves')
        && !empty($GLOBALS['current_user']->ID)
        && current_user_can('edit_posts');

    $isPublicPage = static fn (): bool => $isView()
        && (did_action('wp_footer') || is_feed() || is_robots())
        && in_array(http_response_code(), [200, 404], true)
        && !(defined('DONOTCACHEPAGE') && DONOTCACHEPAGE)
        && !is_user_logged_in() && !is_preview() && !is_search();

    // An edit is purged again at the end, since it may have written more, or committed, after its last hook. This
    // runs after the shutdown functions of WordPress and its plugins.
    $finish = static function () use (&$hasChanged, $isEditorsForm, $isPublicPage, $seconds, $staleSeconds): void {
        if ($hasChanged || $isEditorsForm()) {
            kraal_page_cache_purge();
        } elseif ($isPublicPage()) {
            kraal_page_cache_keep($seconds, $staleSeconds);
        }
    };
    register_shutdown_function(static fn () => register_shutdown_function($finish));
})();
