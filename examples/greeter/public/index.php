<?php

declare(strict_types=1);

session_start();
if (is_string($_POST['name'] ?? null)) {
    $_SESSION['name'] = $_POST['name'];
    header('Location: /', true, 303);
    exit;
}
?>
<!doctype html>
<html lang="en">
<meta charset="utf-8">
<title>Kraal</title>
<link rel="stylesheet" href="/style.css">
<h1>Hello, <?= htmlspecialchars($_SESSION['name'] ?? 'stranger') ?></h1>
<form method="post">
    <label>Your name <input name="name" required></label>
    <button>Remember me</button>
</form>
<p>
    This is PHP <?= PHP_VERSION ?> in WebAssembly. All that it can see of this machine is
    <code>/<?= implode('</code>, <code>/', array_diff(scandir('/'), ['.', '..'])) ?></code>.
</p>
<p>Next door is <a href="//worker.localhost:<?= (int) $_SERVER['SERVER_PORT'] ?>/?sleep=1">a worker</a>.</p>
