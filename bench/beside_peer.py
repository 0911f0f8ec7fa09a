"""The cases in which the bridge and node-resque take turns."""

from bench import delivering, submitting


def cases(rig):
    """For each name: a run of the bridge, and a run of the peer."""

    def both(load):
        return lambda: load(rig.bridge()), lambda: load(submitting.peer(rig))

    def deliveries(target):
        def run(service):
            delivering.backlog(rig)
            return delivering.drain(rig, service)

        return lambda: run(rig.bridge(routes=delivering.route(target))), lambda: run(
            delivering.peer(rig, target)
        )

    def client(url):
        return (
            lambda: submitting.by_node(rig, rig.bridge(), "client", url),
            lambda: submitting.by_node(rig, submitting.peer(rig), "plain", url),
        )

    return {
        "HTTP, one job a request": both(lambda service: submitting.by_http(rig, service)),
        "HTTP, 100 a request": both(lambda service: submitting.by_http(rig, service, batch=100)),
        "gRPC, one job a call": both(lambda service: submitting.by_grpc(rig, service)),
        "gRPC, 100 a call": both(lambda service: submitting.by_grpc(rig, service, batch=100)),
        "TypeScript client over gRPC": client(f"grpc://127.0.0.1:{rig.grpc_port}"),
        "TypeScript client over HTTP": client(f"http://127.0.0.1:{rig.http_port}"),
        "Signed webhooks": deliveries(rig.webhook),
        "Signed webhooks, empty reply": deliveries(f"{rig.webhook}/empty"),
        "gRPC deliveries": deliveries(rig.grpc_target),
    }
