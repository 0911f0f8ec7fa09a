# A small application on the real Resque and resque-web.
ENV["RACK_ENV"] = "test"
require "logger"
require "resque"
require "resque/failure/redis"
require "resque/failure/redis_multi_queue"
require "resque/server"
require "rack/mock"

Resque.logger = Logger.new(nil)

class Archive
  @queue = :archive
  def self.perform(*args) = $performed << args
end

def connect(url)
  Resque.redis = url
  Resque::Stat.data_store = Resque.redis
  Resque::Failure.backend = Resque::Failure::Redis
end

# Runs a worker until its queues are empty, and returns the arguments of each Archive job.
def work(*queues)
  $performed = []
  worker = Resque::Worker.new(*queues)
  worker.fork_per_job = false
  worker.work(0)
  $performed
end

# A page of resque-web. An error in it raises.
def page(path, method = "GET")
  response = Rack::MockRequest.new(Resque::Server).request(method, path, "HTTP_HOST" => "localhost")
  raise "#{path} gave #{response.status}" if response.status >= 400

  response.body.dup.force_encoding("UTF-8")
end

# Presses Retry, which is a link before Resque 3.2.
def press_retry(path)
  page(path, Gem::Version.new(Resque::VERSION) < Gem::Version.new("3.2") ? "GET" : "POST")
end
