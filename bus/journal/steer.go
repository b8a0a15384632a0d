package journal

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/nats-io/nats-server/v2/server"
)

const (
	steerTimeout = time.Second
	steerPoll    = 10 * time.Millisecond
)

var errLedElsewhere = errors.New("the log's stream is led elsewhere")

// LeadStreamAt asks a cluster to lead the log's stream on the named server, and
// waits briefly for that. Where the writer runs, it saves each append a round trip
// between servers. An append that is under way meanwhile has to be sent again.
func (j *Journal) LeadStreamAt(ctx context.Context, serverName string) error {
	ctx, cancel := context.WithTimeout(ctx, steerTimeout)
	defer cancel()
	api, name := j.shelf.link.api, j.shelf.live.name
	isThere := func() bool {
		now, err := api.Stream(ctx, name)
		return err == nil && (now.CachedInfo().Cluster == nil || now.CachedInfo().Cluster.Leader == serverName)
	}
	if isThere() {
		return nil
	}
	order, err := json.Marshal(server.JSApiLeaderStepdownRequest{Placement: &server.Placement{Preferred: serverName}})
	if err == nil {
		_, err = api.Conn().RequestWithContext(ctx, fmt.Sprintf(server.JSApiStreamLeaderStepDownT, name), order)
	}
	for ; err == nil; err = ctx.Err() {
		if time.Sleep(steerPoll); isThere() {
			return nil
		}
	}
	return fmt.Errorf("%w: %w", errLedElsewhere, err)
}
