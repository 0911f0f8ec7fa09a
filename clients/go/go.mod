module resque-bridge

go 1.19
