package journal

import (
	"testing"

	"github.com/nats-io/nats-server/v2/server"

	"qalsh/events"
	"qalsh/events/identity"
)

func TestTheStreamIsLedWhereItsWriterAsks(t *testing.T) {
	t.Parallel()
	nodes, writer := startCluster(t), &rig{t: t, writer: identity.NewSecret()}
	var err error
	writer.Journal, err = Open(t.Context(), joinCluster(t, nodes), writer.config(events.Position{}))
	writer.must(err)
	defer writer.stop()
	var names []string
	for _, node := range nodes {
		// A busy machine may need longer than one try waits.
		for tries := 1; writer.LeadStreamAt(t.Context(), node.Name()) != nil && tries < 30; tries++ {
			writer.must(remotePace.rest(t.Context()))
		}
		if !node.JetStreamIsStreamLeader(server.DEFAULT_GLOBAL_ACCOUNT, "execlog-1") {
			t.Fatalf("%s does not lead the stream", node.Name())
		}
		writer.add(node.Name())
		names = append(names, node.Name())
	}
	wantError(t, writer.LeadStreamAt(t.Context(), "no-such-node"), errLedElsewhere, "")
	writer.add("last")
	writer.wantApplied(append(names, "last")...)
}
