package peers

import (
	"crypto/ed25519"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"

	"golang.org/x/crypto/ssh"
	"golang.org/x/crypto/ssh/agent"
)

const installWitness = "run `go install filippo.io/torchwood/cmd/{litewitness,witnessctl}@v0.6.1`, and put them on PATH"

// Witness is a litewitness, with its key in an ssh-agent of its own.
type Witness struct {
	URL, Key string

	t                         testing.TB
	server, control           string
	dir, address, fingerprint string
	running                   *process
}

// StartWitness starts a witness that knows no log.
func StartWitness(t testing.TB) *Witness {
	t.Helper()
	w := &Witness{t: t, server: find(t, "litewitness", installWitness), control: find(t, "witnessctl", installWitness)}
	keeper := find(t, "ssh-agent", "install OpenSSH's client")
	var err error
	w.dir, err = os.MkdirTemp("", "witness") // t.TempDir can be too long for a socket
	must(t, err)
	t.Cleanup(func() { os.RemoveAll(w.dir) })

	start(t, keeper, "-D", "-a", w.path("agent"))
	awaitListener(t, "unix", w.path("agent"))
	conn, err := net.Dial("unix", w.path("agent"))
	must(t, err)
	defer conn.Close()
	public, private, err := ed25519.GenerateKey(nil)
	must(t, err)
	must(t, agent.NewClient(conn).Add(agent.AddedKey{PrivateKey: private}))
	key, err := ssh.NewPublicKey(public)
	must(t, err)

	// litewitness does not say which port it got, so a free one is found for it.
	free, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	w.address, w.fingerprint = free.Addr().String(), ssh.FingerprintSHA256(key)
	must(t, free.Close())
	w.URL = "http://" + w.address
	w.Start()
	return w
}

func (w *Witness) path(name string) string { return filepath.Join(w.dir, name) }

// Start starts the witness again after Stop, with what it knew.
func (w *Witness) Start() {
	w.t.Helper()
	w.running = start(w.t, w.server, "-name", "witness.test/w", "-db", w.path("db"), "-ssh-agent", w.path("agent"), "-key", w.fingerprint, "-listen", w.address)
	w.Key = w.running.word(w.t, "vkey=")
	awaitListener(w.t, "tcp", w.address)
}

// Stop kills the witness, so that connections are refused.
func (w *Witness) Stop() { w.running.kill() }

// Freeze leaves connections unanswered until thaw is called.
func (w *Witness) Freeze() (thaw func()) {
	must(w.t, w.running.command.Process.Signal(syscall.SIGSTOP))
	return func() { must(w.t, w.running.command.Process.Signal(syscall.SIGCONT)) }
}

// Forget restarts the witness with an empty database.
func (w *Witness) Forget() {
	w.Stop()
	files, err := filepath.Glob(w.path("db*"))
	must(w.t, err)
	for _, file := range files {
		must(w.t, os.Remove(file))
	}
	w.Start()
}

// Register tells the witness of a log. It is stopped meanwhile, since its database takes one writer.
func (w *Witness) Register(origin, vkey string) {
	w.t.Helper()
	w.Stop()
	for _, args := range [][]string{{"add-log"}, {"add-key", "-key", vkey}} {
		if output, err := exec.Command(w.control, append(args, "-db", w.path("db"), "-origin", origin)...).CombinedOutput(); err != nil {
			w.t.Fatalf("witnessctl %s: %v\n%s", args[0], err, output)
		}
	}
	w.Start()
}
