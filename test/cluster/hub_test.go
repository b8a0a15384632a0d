// Package cluster tests the NATS under a hub with real processes: hub nodes, and
// stock servers. The hub here is the least that leads: it logs what it is sent.
package cluster

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"log/slog"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	"qalsh/bus"
	"qalsh/bus/channel"
	"qalsh/bus/hubnode"
	"qalsh/bus/journal"
	"qalsh/events"
	"qalsh/events/identity"
)

const (
	settingsVariable = "CLUSTER_TEST_HUB"
	logName          = "hub"
)

// settings are one hub process's.
type settings struct {
	Seed            identity.Key
	Dir             string
	Listen, Cluster string
	Peers, Outside  []string
}

// answer is what the leader says once it has logged a message.
type answer struct {
	Dir    string // the leader's
	Store  string // the name of the node that leads the log's stream
	Logged int64  // how many messages the log holds
}

func TestMain(m *testing.M) {
	if text := os.Getenv(settingsVariable); text != "" {
		var s settings
		if err := json.Unmarshal([]byte(text), &s); err != nil {
			log.Fatal(err)
		}
		log.Fatal(s.serve(context.Background()))
	}
	os.Exit(m.Run())
}

func (s settings) serve(ctx context.Context) (err error) {
	var node *hubnode.Node
	secret := identity.FromSeed(s.Seed)
	if s.Outside != nil {
		node, err = hubnode.Attach(ctx, hubnode.Outside{URLs: s.Outside, StoreDir: s.Dir, Log: slog.Default()})
	} else {
		node, err = hubnode.Start(hubnode.Config{
			Secret: secret, StoreDir: s.Dir, Listen: s.Listen, Cluster: s.Cluster, Peers: s.Peers, Log: slog.Default(),
			Admit: func(context.Context, identity.Key) (bus.Access, error) {
				return bus.Access{Reach: []identity.Key{secret.SignKey()}}, nil
			},
		})
	}
	if err != nil {
		return err
	}
	store, err := node.JoinStore()
	if err := errors.Join(err, node.Ready(ctx)); err != nil {
		return err
	}
	log.Print("ready")
	for {
		log.Print("the turn has ended: ", s.takeTurn(ctx, node, journal.Remote{Conn: store, Replicas: node.Replicas()}))
	}
}

func (s settings) takeTurn(ctx context.Context, node *hubnode.Node, store journal.Remote) error {
	secret, logged := identity.FromSeed(s.Seed), new(atomic.Int64)
	j, err := journal.Follow(ctx, store, journal.Config{
		Name: logName, Writer: secret, Sealer: identity.NewSealer(s.Seed),
		Apply: func(commit *events.Commit) error {
			for _, record := range commit.Records {
				if record.Ref.ID != "fence" {
					logged.Add(1)
				}
			}
			return nil
		},
	})
	if err != nil {
		return err
	}
	defer j.Close()
	log.Print("following")
	lease, err := node.Lead(ctx)
	if err != nil {
		return err
	}
	defer lease.Release()
	log.Print("leased")
	if err := j.Lead(ctx, record("fence")); err != nil {
		return err
	}
	log.Print("leading")
	accept := func(_ channel.Peer, c *channel.Conversation) (func([]byte), bool) {
		return func(message []byte) {
			if j.Append(record(string(message))).Wait() == nil {
				reply, _ := json.Marshal(answer{Dir: s.Dir, Store: storeLeader(store), Logged: logged.Load()})
				_ = c.Send(reply)
			}
		}, true
	}
	for {
		listener, err := channel.ServeHub(node.Calls(), secret, accept)
		if err != nil {
			return err
		}
		select {
		case <-listener.Done():
			continue
		case <-lease.Lost():
		case <-j.Failed():
		}
		listener.Close()
		return j.Err()
	}
}

func record(id string) events.Record {
	return events.Record{Ref: events.Ref{ID: id}, Events: []events.Event{{Argv: []string{id}}}}
}

func storeLeader(store journal.Remote) string {
	var info struct{ Cluster struct{ Leader string } }
	if reply, err := store.Conn.Request("$JS.API.STREAM.INFO."+logName+"-1", nil, tryTimeout/2); err == nil {
		_ = json.Unmarshal(reply.Data, &info)
	}
	return info.Cluster.Leader
}

// hubProcess is this binary, run as a hub.
type hubProcess struct {
	t *testing.T
	settings
	env     []string
	process *exec.Cmd
}

func startHub(t *testing.T, s settings, env ...string) *hubProcess {
	s.Dir = t.TempDir()
	h := &hubProcess{t: t, settings: s, env: env}
	t.Cleanup(func() {
		if h.Kill(); t.Failed() {
			output, _ := os.ReadFile(h.logPath())
			t.Logf("%s:\n%s", h.Dir, output)
		}
	})
	must(t, h.Start())
	return h
}

func (h *hubProcess) logPath() string { return filepath.Join(h.Dir, "output") }

func (h *hubProcess) Start() error {
	text, err := json.Marshal(h.settings)
	output, openErr := os.OpenFile(h.logPath(), os.O_CREATE|os.O_APPEND|os.O_WRONLY, 0o600)
	if err := errors.Join(err, openErr); err != nil {
		return err
	}
	defer output.Close()
	h.process = exec.Command(os.Args[0])
	h.process.Env = append(append(os.Environ(), h.env...), settingsVariable+"="+string(text))
	h.process.Stderr, h.process.SysProcAttr = output, &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	return h.process.Start()
}

func (h *hubProcess) Kill() {
	_, _ = h.process.Process.Kill(), h.process.Wait() // both only say that it is dead
}

// name is the node's name in its cluster.
func (h *hubProcess) name() string {
	node, err := identity.ReadJSON[struct{ Name, Kind string }](filepath.Join(h.Dir, "node.json"), identity.OwnerWrites)
	must(h.t, err)
	return node.Name
}

// residentBytes is the process's memory.
func (h *hubProcess) residentBytes() int {
	var size, resident int
	statm, err := os.ReadFile("/proc/" + strconv.Itoa(h.process.Process.Pid) + "/statm")
	must(h.t, err)
	_, err = fmt.Sscan(string(statm), &size, &resident)
	must(h.t, err)
	return resident * os.Getpagesize()
}

// together runs functions at once, whatever go test's -parallel is, since each mostly waits for elections.
func together(t *testing.T, tests map[string]func(*testing.T)) {
	var all sync.WaitGroup
	for name, test := range tests {
		all.Go(func() { t.Run(name, test) })
	}
	all.Wait()
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
