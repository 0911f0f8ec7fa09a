// BRIDGE_URL=grpc://127.0.0.1:50051 BRIDGE_TOKEN=… go run ./producer QUEUE CLASS ARGS_JSON
package main

import (
	"context"
	"fmt"
	"log"
	"os"
	"strings"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"

	"resque-bridge/bridgev1"
)

func main() {
	address, ok := os.LookupEnv("BRIDGE_URL")
	if !ok || len(os.Args) != 4 {
		log.Fatal("usage: BRIDGE_URL=grpc://HOST:PORT producer QUEUE CLASS ARGS_JSON")
	}
	// These two names work in every release of grpc-go; since 1.63, NewClient is preferred.
	conn, err := grpc.Dial(strings.TrimPrefix(address, "grpc://"), grpc.WithInsecure())
	if err != nil {
		log.Fatal(err)
	}
	defer conn.Close()

	ctx, cancel := context.WithTimeout(context.Background(), 10*time.Second)
	defer cancel()
	if token := os.Getenv("BRIDGE_TOKEN"); token != "" {
		ctx = metadata.AppendToOutgoingContext(ctx, "authorization", "Bearer "+token)
	}
	job := &bridgev1.Job{Queue: os.Args[1], ClassName: os.Args[2], ArgsJson: os.Args[3]}
	reply, err := bridgev1.NewGatewayServiceClient(conn).Enqueue(ctx, &bridgev1.EnqueueRequest{Job: job})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(reply.Job.Id)
}
