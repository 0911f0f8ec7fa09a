// What the gRPC client and the gRPC worker share.
import { create, type DescMessage, type DescMethodUnary, fromBinary, toBinary } from "@bufbuild/protobuf";
import type { MessageInitShape, MessageShape } from "@bufbuild/protobuf";
import { type Duration, durationFromMs } from "@bufbuild/protobuf/wkt";
import type { MethodDefinition } from "@grpc/grpc-js";
import { Result } from "./gen/bridge/v1/worker_pb.js";
import type { Outcome } from "./outcome.js";

/** A generated method, as grpc-js describes one. */
export function definition<I extends DescMessage, O extends DescMessage>(method: DescMethodUnary<I, O>) {
  return {
    path: `/${method.parent.typeName}/${method.name}`,
    requestStream: false,
    responseStream: false,
    requestSerialize: (message: MessageInitShape<I>) => serialize(method.input, message),
    requestDeserialize: (bytes: Buffer): MessageShape<I> => fromBinary(method.input, bytes),
    responseSerialize: (message: MessageInitShape<O>) => serialize(method.output, message),
    responseDeserialize: (bytes: Buffer): MessageShape<O> => fromBinary(method.output, bytes),
  } satisfies MethodDefinition<any, any>;
}

function serialize<M extends DescMessage>(schema: M, message: MessageInitShape<M>): Buffer {
  const bytes = toBinary(schema, create(schema, message));
  return Buffer.from(bytes.buffer, bytes.byteOffset, bytes.byteLength);
}

export function duration(seconds: number | undefined): Duration | undefined {
  return seconds === undefined ? undefined : durationFromMs(Math.round(seconds * 1000));
}

/** The fields that PerformResponse and ReportResultRequest have in common. */
export function resultFields({ result, retryAfter, ...rest }: Outcome) {
  return { ...rest, result: Result[result.toUpperCase() as keyof typeof Result], retryAfter: duration(retryAfter) };
}
