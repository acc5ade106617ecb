<!DOCTYPE html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width">
<title>Kraal is running</title>
<style>
    :root { color-scheme: light dark; font: 16px/1.5 system-ui, sans-serif; }
    body { max-width: 46em; margin: 3em auto; padding: 0 1em; }
    pre { padding: 1em; overflow-x: auto; background: #8882; }
</style>
<h1>Kraal is running</h1>
<p>This page comes from PHP <?= PHP_VERSION ?>, in WebAssembly. You see it because nothing is mounted.</p>

<h2>One site</h2>
<p>Mount it at <code>/var/www/html</code>. If it has a <code>public</code> folder, that is the document root.</p>
<pre>podman run -p 8080:8080 -v ./site:/var/www/html kraal</pre>

<h2>Many sites</h2>
<p>Mount a manifest at <code>/etc/kraal/kraal.toml</code>. Each site gets its own files, network rules and limits.</p>
<pre>[tenants.shop]
hosts = ["shop.localhost"]
dir = "/srv/shop"
limits = { memory = "256MiB", request_time = "10s" }</pre>
<pre>podman run -p 8080:8080 -v ./config:/etc/kraal:ro -v ./sites:/srv kraal</pre>
<p>This writes a <code>kraal.toml</code> for WordPress, Laravel, Symfony or plain PHP:</p>
<pre>podman run --rm --user 0 -v .:/work -w /work kraal init sites/shop
podman run -p 8080:8080 -v .:/etc/kraal kraal</pre>
</html>
