// A webhook target that takes its time: node slow_target.mjs PORT MILLISECONDS
import { createServer } from "node:http";

const [port, delay] = process.argv.slice(2).map(Number);
createServer((request, response) => {
  request.resume();
  setTimeout(() => response.end(), delay);
}).listen({ host: "127.0.0.1", port, backlog: 4096 });
