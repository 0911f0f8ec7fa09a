// node node_resque.js PORT COMMAND INPUT_JSON: drives the real node-resque, and prints the result as JSON.
import { Queue, Worker } from "node-resque";

const [port, command, input] = process.argv.slice(2);
const connection = { host: "127.0.0.1", port: Number(port), database: 0 };

async function withQueue(action) {
  const queue = new Queue({ connection });
  await queue.connect();
  try {
    return await action(queue);
  } finally {
    await queue.end();
  }
}

const commands = {
  // Returns the arguments of the first `count` jobs.
  async work({ queue, count }) {
    const performed = [];
    const done = Promise.withResolvers();
    const jobs = { Archive: { perform: async (...args) => performed.push(args) } };
    const worker = new Worker({ connection, queues: [queue], timeout: 20 }, jobs);
    worker.on("success", () => performed.length === count && done.resolve());
    worker.on("failure", (_queue, _job, error) => done.reject(error));
    worker.on("error", done.reject);
    await worker.connect();
    await worker.start();
    await done.promise;
    await worker.end();
    return performed;
  },

  enqueue: ({ queue: name, args }) => withQueue((queue) => queue.enqueue(name, "Resize", args)),

  retryFailed: () =>
    withQueue(async (queue) => {
      const failed = await queue.failed(0, -1);
      for (const job of failed) await queue.retryAndRemoveFailed(job);
      return failed;
    }),
};

console.log(JSON.stringify(await commands[command](JSON.parse(input))));
