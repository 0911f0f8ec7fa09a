<?php
// BRIDGE_URL=http://127.0.0.1:8080 BRIDGE_TOKEN=… php producer.php QUEUE CLASS ARGS_JSON
declare(strict_types=1);

/** Returns the job's id. */
function enqueue(string $queue, string $class, array $args): string
{
    $job = ['queue' => $queue, 'class' => $class, 'args' => $args];
    $token = getenv('BRIDGE_TOKEN');
    $context = stream_context_create(['http' => [
        'method' => 'POST',
        'header' => ['Content-Type: application/json', ...($token ? ["Authorization: Bearer $token"] : [])],
        'content' => json_encode($job, JSON_THROW_ON_ERROR | JSON_PRESERVE_ZERO_FRACTION),
        'timeout' => 10,
        'follow_location' => false,
        // Otherwise a refusal's body, which names the cause, is dropped.
        'ignore_errors' => true,
    ]]);
    $body = file_get_contents(getenv('BRIDGE_URL') . '/v1/jobs', context: $context);
    $reply = json_decode((string) $body);
    return $reply->id ?? throw new RuntimeException($reply->detail ?? 'no answer from BRIDGE_URL');
}

if ($argc !== 4) {
    fwrite(STDERR, "usage: php producer.php QUEUE CLASS ARGS_JSON\n");
    exit(2);
}
echo enqueue($argv[1], $argv[2], json_decode($argv[3], flags: JSON_THROW_ON_ERROR)), "\n";
