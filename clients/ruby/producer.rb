# BRIDGE_URL=grpc://127.0.0.1:50051 BRIDGE_TOKEN=… ruby producer.rb QUEUE CLASS ARGS_JSON
$LOAD_PATH.unshift(File.join(__dir__, "lib"))
require "bridge/v1/gateway_services_pb"

abort "usage: ruby producer.rb QUEUE CLASS ARGS_JSON" unless ARGV.size == 3
queue, class_name, args_json = ARGV.map { _1.dup.force_encoding("UTF-8") }

address = ENV.fetch("BRIDGE_URL").delete_prefix("grpc://")
gateway = Bridge::V1::GatewayService::Stub.new(address, :this_channel_is_insecure, timeout: 10)
metadata = ENV.key?("BRIDGE_TOKEN") ? { "authorization" => "Bearer #{ENV["BRIDGE_TOKEN"]}" } : {}

begin
  job = Bridge::V1::Job.new(queue:, class_name:, args_json:)
  puts gateway.enqueue(Bridge::V1::EnqueueRequest.new(job:), metadata:).job.id
rescue GRPC::BadStatus => e
  abort e.details
end
