// What the peer's programs share. ioredis is the copy that node-resque itself depends on.
import { fileURLToPath } from "node:url";
import grpc from "@grpc/grpc-js";
import { loadSync } from "@grpc/proto-loader";
import Redis from "ioredis";

export const connect = (url) => ({ redis: new Redis(url, { enableAutoPipelining: true }).setMaxListeners(0) });

export const grpcOptions = { "grpc.enable_channelz": 0 };

const includeDirs = [fileURLToPath(new URL("../../proto", import.meta.url))];
export const { v1 } = grpc.loadPackageDefinition(loadSync("bridge/v1/gateway.proto", { includeDirs })).bridge;
