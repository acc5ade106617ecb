<?php

// Prints how many microseconds each operation on tasks, shared objects and Redis takes.

declare(strict_types=1);

use OxPHP\Shared\{Counter, Map};

function microseconds(int $rounds, Closure $work): float
{
    for ($start = hrtime(true), $round = 0; $round < $rounds; $round++) {
        $work();
    }
    return (hrtime(true) - $start) / 1000 / $rounds;
}

$compute = function (): int {
    for ($sum = $step = 0; $step < 3_000_000; $step++) {
        $sum += $step % 7;
    }
    return $sum;
};
$counter = new Counter();
$map = new Map();
$redis = new Redis();
$redis->connect((string) getenv('HOST'), (int) getenv('PORT'));
$redis->setOption(Redis::OPT_SERIALIZER, Redis::SERIALIZER_PHP);
$user = ['id' => 42, 'name' => 'Ada', 'roles' => ['admin']];
$map->set('user', $user);
$redis->set('user', $user);
$map->get('user') === $redis->get('user') or throw new Exception('they differ');

echo json_encode([
    'in sequence' => microseconds(1, fn (): array => [$compute(), $compute()]),
    'as tasks' => microseconds(1, fn (): array => oxphp_async_await_all([
        oxphp_async($compute),
        oxphp_async($compute),
    ])),
    'empty task' => microseconds(5000, fn (): mixed => oxphp_async_await(oxphp_async(fn (): null => null))),
    'add' => microseconds(100_000, fn (): int => $counter->add()),
    'add in Redis' => microseconds(5000, fn (): int => $redis->incr('counter')),
    'read' => microseconds(100_000, fn (): mixed => $map->get('user')),
    'read in Redis' => microseconds(5000, fn (): mixed => $redis->get('user')),
]);
