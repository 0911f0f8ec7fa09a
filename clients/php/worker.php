<?php
// WORKER_SECRET=whsec_… php -S 127.0.0.1:9000 worker.php   (or behind any web server)
declare(strict_types=1);

// Otherwise a fatal error, an `exit` or any printed text could answer 200, and the job would count as done.
http_response_code(500);
ob_start();

const MAX_BYTES = 4 * 1024 * 1024;

class Abort extends Exception {}

function perform(string $class, array $args, int $attempt): mixed
{
    return match ($class) {
        'Echo' => $args,
        'Flaky' => $attempt === 1 ? throw new RuntimeException('not this time') : null,
        'Reject' => throw new Abort('no such user'),
        default => throw new RuntimeException("no handler for $class"),
    };
}

/** Standard Webhooks. */
function is_signed(string $key, string $body): bool
{
    $id = $_SERVER['HTTP_WEBHOOK_ID'] ?? '';
    $timestamp = $_SERVER['HTTP_WEBHOOK_TIMESTAMP'] ?? '';
    $expected = 'v1,' . base64_encode(hash_hmac('sha256', "$id.$timestamp.$body", $key, true));
    $offered = explode(' ', $_SERVER['HTTP_WEBHOOK_SIGNATURE'] ?? '');
    return abs(time() - (int) $timestamp) <= 300 && array_filter($offered, fn ($one) => hash_equals($expected, $one));
}

function answer(int $status, mixed $body): never
{
    ob_clean();
    http_response_code($status);
    header('Content-Type: application/json');
    exit(json_encode($body, JSON_PRESERVE_ZERO_FRACTION | JSON_INVALID_UTF8_SUBSTITUTE));
}

$key = base64_decode(preg_replace('/^whsec_/', '', (string) getenv('WORKER_SECRET')), true);
if (!$key) {
    answer(500, ['error' => "set WORKER_SECRET to the route's secret"]);
}
$body = file_get_contents('php://input', length: MAX_BYTES + 1);
if (strlen($body) > MAX_BYTES) {
    answer(413, ['error' => 'the job is larger than MAX_BYTES']);
}
if (!is_signed($key, $body)) {
    answer(401, ['error' => 'the signature is missing, wrong or more than 5 minutes off']);
}

try {
    // Past 64 bits, PHP can keep an integer's digits only in a string.
    $job = json_decode($body, flags: JSON_THROW_ON_ERROR | JSON_BIGINT_AS_STRING);
    answer(200, perform($job->class, $job->args ?? [], (int) $_SERVER['HTTP_BRIDGE_ATTEMPT']));
} catch (Throwable $error) {
    header('Bridge-Result: ' . ($error instanceof Abort ? 'abort' : 'failed'));
    $backtrace = explode("\n", $error->getTraceAsString());
    answer(500, ['error' => $error->getMessage(), 'exception' => $error::class, 'backtrace' => $backtrace]);
}
