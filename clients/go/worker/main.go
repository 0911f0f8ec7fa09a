// WORKER_SECRET=whsec_… go run ./worker grpc://127.0.0.1:9000
package main

import (
	"context"
	"encoding/base64"
	"log"
	"net"
	"os"
	"strings"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"resque-bridge/bridgev1"
)

type worker struct {
	bridgev1.UnimplementedWorkerServiceServer
	key []byte
}

func (w *worker) Perform(ctx context.Context, job *bridgev1.PerformRequest) (*bridgev1.PerformResponse, error) {
	if err := verify(ctx, w.key, job); err != nil {
		return nil, status.Error(codes.Unauthenticated, err.Error())
	}
	switch job.ClassName {
	case "Echo":
		return &bridgev1.PerformResponse{OutputJson: job.ArgsJson}, nil
	case "Flaky":
		if job.Attempt == 1 {
			return &bridgev1.PerformResponse{Result: bridgev1.Result_RESULT_FAILED, Error: "not this time"}, nil
		}
		return &bridgev1.PerformResponse{}, nil
	case "Reject":
		return &bridgev1.PerformResponse{Result: bridgev1.Result_RESULT_ABORT, Error: "no such user"}, nil
	}
	return &bridgev1.PerformResponse{Result: bridgev1.Result_RESULT_FAILED, Error: "no handler for " + job.ClassName}, nil
}

func main() {
	key, err := base64.StdEncoding.DecodeString(strings.TrimPrefix(os.Getenv("WORKER_SECRET"), "whsec_"))
	if err != nil || len(key) == 0 || len(os.Args) != 2 {
		log.Fatal("usage: WORKER_SECRET=whsec_… worker grpc://HOST:PORT")
	}
	listener, err := net.Listen("tcp", strings.TrimPrefix(os.Args[1], "grpc://"))
	if err != nil {
		log.Fatal(err)
	}
	server := grpc.NewServer()
	bridgev1.RegisterWorkerServiceServer(server, &worker{key: key})
	log.Fatal(server.Serve(listener))
}
