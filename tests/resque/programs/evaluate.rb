# Answers each line of [code, input] with the code's value, as JSON.
require "json"

def evaluate(code, input) = eval(code)

replies = $stdout.dup
replies.sync = true
$stdout.reopen($stderr)
$stdin.each_line do |line|
  replies.puts JSON.generate({ value: evaluate(*JSON.parse(line)) })
rescue StandardError, ScriptError => error
  replies.puts JSON.generate({ error: [error.inspect, *error.backtrace.first(5)].join("\n").scrub })
end
