# A small application on the real Active Job.
require "logger"
require "json"
require "active_job"
require "global_id"

GlobalID.app = "app"
ActiveJob::Base.logger = Logger.new(nil)

User = Struct.new(:id) do
  include GlobalID::Identification
  def self.find(id) = new(Integer(id))
  def self.primary_key = :id
end

class ReportJob < ActiveJob::Base
  queue_as :reports
  def perform(*args, **kwargs) = $performed = [args, kwargs]
end

# Runs a queue entry as the Resque adapter's wrapper does, and returns what `perform` got.
def perform_entry(entry)
  $performed = nil
  ActiveJob::Base.execute(*JSON.parse(entry)["args"])
  $performed
end
