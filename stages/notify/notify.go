// Package notify tells an operator that a request waits for approval.
package notify

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"time"

	"qalsh/events"
	"qalsh/events/text"
	"qalsh/stages/policy"
)

const (
	timeLimit       = 10 * time.Second
	maxCommandBytes = 1000
)

// Notice is the JSON object that a command reads and a webhook receives.
type Notice struct {
	ID     string `json:"req_id"`
	Device string `json:"device"`
	Caller string `json:"caller"`
	// Command is masked, since a notice leaves the device.
	Command string      `json:"command"`
	Cents   int64       `json:"quoted_cents"`
	Until   events.Time `json:"until"`
	// Text is the field that chat services display. They read markup in it, so
	// it holds nothing that a caller wrote.
	Text string `json:"text"`
}

// New describes a parked request.
func New(device, caller string, job events.Job, cents int64) *Notice {
	return &Notice{
		ID: job.ID, Device: device, Caller: caller, Command: text.Clip(job.Action.String(), maxCommandBytes), Cents: cents, Until: job.Until,
		Text: fmt.Sprintf("A request from %s waits for approval on %s. See it with: qalsh approve --list", caller, device),
	}
}

// Send delivers the notice to one target.
func (n *Notice) Send(target policy.Notify) error {
	body, err := json.Marshal(n)
	if err != nil {
		return err
	}
	body = append(body, '\n')
	ctx, cancel := context.WithTimeout(context.Background(), timeLimit)
	defer cancel()
	if target.Webhook != "" {
		return post(ctx, target.Webhook, body)
	}
	command := exec.CommandContext(ctx, target.Command[0], target.Command[1:]...)
	command.Stdin = bytes.NewReader(body)
	command.Env = append(os.Environ(), "QALSH_REQ_ID="+n.ID, "QALSH_DEVICE="+n.Device, "QALSH_CALLER="+n.Caller)
	if err := command.Run(); err != nil {
		return fmt.Errorf("%s: %w", target.Command[0], err)
	}
	return nil
}

func post(ctx context.Context, address string, body []byte) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, address, bytes.NewReader(body))
	if err != nil {
		return errors.New("the webhook's URL is not valid")
	}
	request.Header.Set("Content-Type", "application/json")
	response, err := http.DefaultClient.Do(request)
	if failure, ok := errors.AsType[*url.Error](err); ok {
		err = failure.Err // a webhook's URL is often its secret, and must stay out of the log
	}
	if err != nil {
		return fmt.Errorf("webhook at %s: %w", request.URL.Host, err)
	}
	defer response.Body.Close()
	if response.StatusCode >= http.StatusMultipleChoices {
		return fmt.Errorf("webhook at %s answered %s", request.URL.Host, response.Status)
	}
	return nil
}
