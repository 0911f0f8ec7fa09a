// BRIDGE_URL=grpc://127.0.0.1:50051 BRIDGE_TOKEN=… node producer.ts QUEUE CLASS ARGS_JSON
import { Client, parseJson } from "resque-bridge-client";

const [queue, className = "", args = "[]"] = process.argv.slice(2);

await using client = new Client(process.env.BRIDGE_URL!, { token: process.env.BRIDGE_TOKEN });
const receipt = await client.enqueue(className, parseJson(args) as unknown[], { queue });
console.log(receipt.id);
