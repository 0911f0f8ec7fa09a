"""A grpc.aio handler that does nothing: what grpcio alone costs. Takes its port."""

import sys

import grpc
import uvloop

from bridge.v1 import gateway_pb2, gateway_pb2_grpc


class Gateway(gateway_pb2_grpc.GatewayServiceServicer):
    async def Enqueue(self, request, context):
        return gateway_pb2.EnqueueResponse()


async def serve(port):
    server = grpc.aio.server()
    gateway_pb2_grpc.add_GatewayServiceServicer_to_server(Gateway(), server)
    server.add_insecure_port(f"127.0.0.1:{port}")
    await server.start()
    await server.wait_for_termination()


uvloop.run(serve(sys.argv[1]))
