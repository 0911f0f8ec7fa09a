// Runs the TypeScript client for the scenario, as drive.py does the Python one: drive.ts URL OPTIONS_JSON.
import { readFileSync } from "node:fs";
import { createInterface } from "node:readline";
import * as bridge from "resque-bridge-client";

const camel = (name) => name.replace(/_(.)/g, (_, letter) => letter.toUpperCase());
const options = (named) =>
  Object.fromEntries(Object.entries(named).map(([k, v]) => [camel(k), k.endsWith("_at") ? new Date(v) : v]));

const settings = options(JSON.parse(process.argv[3]));
for (const name in settings.tls) settings.tls[name] = readFileSync(settings.tls[name]);
await using client = new bridge.Client(process.argv[2], settings);

function start([method, args, named]) {
  if (method === "enqueue_all") args = [args[0].map(([className, args, rest]) => ({ className, args, ...options(rest) }))];
  if (method === "fail") return client.fail(args[0], new bridge[args[1]](args[2], named));
  return client[camel(method)](...args, ...(Object.keys(named).length ? [options(named)] : []));
}

function describe(error) {
  if (!(error instanceof bridge.BridgeError)) throw error;
  return { raised: error.name, status: error.status, detail: error.message, at: error.errors.map((e) => e.pointer) };
}

for await (const line of createInterface({ input: process.stdin })) {
  // The scenario is written in Python, whose JSON has Infinity.
  const calls = bridge.parseJson(line.replaceAll("Infinity", "1e999"));
  const answers = await Promise.all(calls.map((call) => start(call).catch(describe)));
  console.log(bridge.stringifyJson(answers.map((answer) => answer ?? null)));
}
