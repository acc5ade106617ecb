<?php

declare(strict_types=1);

require_once '/usr/share/php/Twig/autoload.php';

// A worker keeps this from one request to the next, as an application's bootstrap would.
global $twig;
$twig ??= new Twig\Environment(
    new Twig\Loader\FilesystemLoader(__DIR__ . '/templates'),
    ['cache' => sys_get_temp_dir() . '/twig'],
);
$product = fn (int $id): array => [
    'id' => $id,
    'name' => "product <$id> & its box",
    'price' => $id * 13.7,
    'tags' => ['new', "series $id"],
];
echo $twig->render('shop.twig', ['title' => 'The shop', 'products' => array_map($product, range(1, 50))]);
