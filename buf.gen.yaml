# Run by clients/generate, which also writes the Python stubs. For another language, add its plugin here.
version: v2
inputs:
  - directory: proto
plugins:
  - local: clients/typescript/node_modules/.bin/protoc-gen-es
    out: clients/typescript/src/gen
    opt: [target=ts, import_extension=js]
  - local: protoc-gen-go
    out: clients/go
    opt: &go
      - module=resque-bridge
      - Mbridge/v1/gateway.proto=resque-bridge/bridgev1
      - Mbridge/v1/worker.proto=resque-bridge/bridgev1
  - local: protoc-gen-go-grpc
    out: clients/go
    opt: *go
  - protoc_builtin: ruby
    out: clients/ruby/lib
  - local: grpc_ruby_plugin
    out: clients/ruby/lib
