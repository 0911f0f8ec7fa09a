# WORKER_SECRET=whsec_… ruby worker.rb grpc://127.0.0.1:9000
$LOAD_PATH.unshift(File.join(__dir__, "lib"))
require "bridge/v1/worker_services_pb"
require "json"
require "openssl"

KEY = ENV.fetch("WORKER_SECRET", "").delete_prefix("whsec_").unpack1("m")
abort "usage: WORKER_SECRET=whsec_… ruby worker.rb grpc://HOST:PORT" if KEY.empty? || ARGV.size != 1

class Worker < Bridge::V1::WorkerService::Service
  class Abort < StandardError; end

  def perform(job, call)
    verify(job, call.metadata)
    respond(job)
  end

  private

  def run(job, args)
    case job.class_name
    when "Echo" then args
    when "Flaky" then raise "not this time" if job.attempt == 1
    when "Reject" then raise Abort, "no such user"
    else raise "no handler for #{job.class_name}"
    end
  end

  def respond(job)
    raise "no handler for raw entries" if job.has_raw?

    Bridge::V1::PerformResponse.new(output_json: JSON.generate(run(job, JSON.parse(job.args_json))))
  rescue StandardError => e
    result = e.is_a?(Abort) ? :RESULT_ABORT : :RESULT_FAILED
    Bridge::V1::PerformResponse.new(result:, error: e.message, exception: e.class.name, backtrace: e.backtrace)
  end

  # Standard Webhooks.
  def verify(job, metadata)
    id, timestamp, signatures = %w[id timestamp signature].map { metadata["webhook-#{_1}"].to_s }
    if (Time.now.to_i - timestamp.to_i).abs > 300
      raise GRPC::Unauthenticated, "the signature's time is missing or more than 5 minutes off"
    end

    body = job.has_raw? ? job.raw : "#{job.class_name}\n#{job.args_json}"
    expected = "v1,#{OpenSSL::HMAC.base64digest("SHA256", KEY, "#{id}.#{timestamp}.".b + body.b)}"
    return if signatures.split.any? { OpenSSL.secure_compare(_1, expected) }

    raise GRPC::Unauthenticated, "the signature does not match"
  end
end

server = GRPC::RpcServer.new
server.add_http2_port(ARGV[0].delete_prefix("grpc://"), :this_port_is_insecure)
server.handle(Worker)
server.run_till_terminated_or_interrupted(%w[INT TERM])
