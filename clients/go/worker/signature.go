package main

import (
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"strconv"
	"strings"
	"time"

	"google.golang.org/grpc/metadata"

	"resque-bridge/bridgev1"
)

// verify checks a delivery's Standard Webhooks signature.
func verify(ctx context.Context, key []byte, job *bridgev1.PerformRequest) error {
	md, _ := metadata.FromIncomingContext(ctx)
	header := func(name string) string { return strings.Join(md.Get(name), " ") }

	sent, err := strconv.ParseInt(header("webhook-timestamp"), 10, 64)
	if err != nil || time.Since(time.Unix(sent, 0)).Abs() > 5*time.Minute {
		return errors.New("the signature's time is missing or more than 5 minutes off")
	}
	body := job.Raw
	if body == nil {
		body = []byte(job.ClassName + "\n" + job.ArgsJson)
	} else if job.ClassName != "" || job.ArgsJson != "" {
		return errors.New("the signature of a raw entry covers no class")
	}
	mac := hmac.New(sha256.New, key)
	mac.Write([]byte(header("webhook-id") + "." + header("webhook-timestamp") + "."))
	mac.Write(body)
	expected := "v1," + base64.StdEncoding.EncodeToString(mac.Sum(nil))
	for _, offered := range strings.Fields(header("webhook-signature")) {
		if hmac.Equal([]byte(offered), []byte(expected)) {
			return nil
		}
	}
	return errors.New("the signature does not match")
}
