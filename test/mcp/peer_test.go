package mcp

import (
	"bufio"
	"context"
	"encoding/json"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"qalsh/bus/client"
	"qalsh/events"
)

// The revisions of the protocol that differ most.
const (
	oldest      = "2024-11-05"
	withSession = "2025-11-25"
	sessionless = "2026-07-28"
)

type args map[string]any

// answer is a tool's result in both its forms.
type answer struct {
	events.Result
	Error   string        `json:"error"`
	Shell   string        `json:"shell_id"`
	JobID   string        `json:"job_id"`
	Content string        `json:"content"`
	Hash    string        `json:"hash"`
	Next    int64         `json:"next_offset"`
	Hosts   []client.Host `json:"hosts"`
	Jobs    []answer      `json:"jobs"`
	Ended   []answer      `json:"ended_jobs"`

	text    string
	isError bool
}

func (w *world) decode(structure any) (a answer) {
	data, err := json.Marshal(structure)
	if err == nil {
		err = json.Unmarshal(data, &a)
	}
	if err != nil {
		w.Error(err)
	}
	return a
}

// peer is the Go SDK's client, connected to a server.
type peer struct {
	*world
	session  *sdk.ClientSession
	notices  chan answer
	progress chan string
}

func (w *world) connect(transport sdk.Transport, revision string) *peer {
	w.Helper()
	p := &peer{world: w, notices: make(chan answer, 100), progress: make(chan string, 10000)}
	var err error
	p.session, err = sdk.NewClient(&sdk.Implementation{Name: "test", Version: "1"}, &sdk.ClientOptions{
		LoggingMessageHandler: func(_ context.Context, r *sdk.LoggingMessageRequest) { p.notices <- w.decode(r.Params.Data) }, //nolint:staticcheck // how a job's end arrives
		ProgressNotificationHandler: func(_ context.Context, r *sdk.ProgressNotificationClientRequest) {
			p.progress <- r.Params.Message
		},
	}).Connect(w.Context(), transport, &sdk.ClientSessionOptions{ProtocolVersion: revision})
	w.check(err)
	w.Cleanup(p.close)
	if got := p.session.InitializeResult().ProtocolVersion; got != revision {
		w.Fatalf("the server chose revision %s, want %s", got, revision)
	}
	return p
}

// close fails if a server on standard streams does not then exit with 0.
func (p *peer) close() { p.check(p.session.Close()) }

func (w *world) stdio(flags ...string) *peer {
	w.Helper()
	return w.stdioAt(sessionless, flags...)
}

func (w *world) stdioAt(revision string, flags ...string) *peer {
	w.Helper()
	server := w.home.Command(append([]string{"mcp"}, flags...)...)
	server.Stderr = w.Output()
	return w.connect(&sdk.CommandTransport{Command: server, TerminateDuration: patience}, revision)
}

// endpoint is a server on HTTP.
type endpoint struct {
	*world
	server     *exec.Cmd
	url, token string
	transport  *http.Transport
}

var readyLine = regexp.MustCompile(`ready url=(\S+)`)

// http starts a server. If token is "", it is the one that the server makes.
func (w *world) http(token string, flags ...string) *endpoint {
	w.Helper()
	e := &endpoint{world: w, token: token, transport: &http.Transport{}, server: w.home.Command(append([]string{"mcp", "--http", ":0"}, flags...)...)}
	e.server.Env = append(e.server.Env, "QALSH_MCP_TOKEN="+token)
	stderr, err := e.server.StderrPipe()
	w.check(err)
	w.check(e.server.Start())
	log := bufio.NewReader(stderr)
	first, _ := log.ReadString('\n')
	w.Cleanup(func() {
		_ = e.server.Process.Signal(syscall.SIGTERM) // it may have exited
		rest, _ := log.ReadString(0)
		if e.server.Wait() != nil || strings.Contains(first+rest, e.token) {
			w.Errorf("the server ended with %s, and logged:\n%s%s", e.server.ProcessState, first, rest)
		}
	})
	match := readyLine.FindStringSubmatch(first)
	if match == nil {
		w.Fatalf("the server did not start: %s", first)
	}
	if e.url = match[1]; token == "" {
		stored, err := os.ReadFile(e.tokenPath())
		w.check(err)
		e.token = strings.TrimSpace(string(stored))
	}
	return e
}

func (w *world) tokenPath() string {
	return filepath.Join(w.home.Dir, "agents", agentName, "mcp-token")
}

func (e *endpoint) RoundTrip(request *http.Request) (*http.Response, error) {
	request = request.Clone(request.Context())
	request.Header.Set("Authorization", "Bearer "+e.token)
	return e.transport.RoundTrip(request)
}

func (e *endpoint) peer(revision string) *peer {
	e.Helper()
	return e.connect(&sdk.StreamableClientTransport{Endpoint: e.url, HTTPClient: &http.Client{Transport: e}}, revision)
}

func (p *peer) try(ctx context.Context, tool string, arguments any) (answer, error) {
	params := &sdk.CallToolParams{Name: tool, Arguments: arguments}
	params.SetProgressToken("p")
	result, err := p.session.CallTool(ctx, params)
	if err != nil {
		return answer{}, err
	}
	a := p.decode(result.StructuredContent)
	a.text, a.isError = result.Content[0].(*sdk.TextContent).Text, result.IsError
	return a, nil
}

func (p *peer) call(tool string, arguments any) answer {
	p.Helper()
	a, err := p.try(p.Context(), tool, arguments)
	p.check(err)
	return a
}

// begin runs a line in the background, and returns what cancels the call.
func (p *peer) begin(arguments args) (cancel func()) {
	ctx, stop := context.WithCancel(p.Context())
	done := make(chan struct{})
	go func() {
		defer close(done)
		_, _ = p.try(ctx, "ssh_run_command", arguments) // it is to be cancelled
	}()
	return func() {
		stop()
		<-done
	}
}

func (p *peer) run(shell, command string) answer {
	p.Helper()
	return p.call("ssh_run_command", args{"shell_id": shell, "command": command})
}

func (p *peer) async(command string) answer {
	p.Helper()
	return p.want(p.call("ssh_run_command", args{"shell_id": "new", "command": command, "async": true}), events.Running, "")
}

func (p *peer) job(action, id string) answer {
	p.Helper()
	return p.call("ssh_job", args{"action": action, "job_id": id})
}

// settled waits for a call that a short --wait has handed back.
func (p *peer) settled(a answer) answer {
	p.Helper()
	for shell := a.Shell; a.JobID != ""; a.Shell = shell {
		a = p.job("wait", a.JobID)
	}
	return a
}

func (p *peer) toolNames() (names []string) {
	p.Helper()
	list, err := p.session.ListTools(p.Context(), nil)
	p.check(err)
	for _, tool := range list.Tools {
		names = append(names, tool.Name)
	}
	slices.Sort(names)
	return names
}

func (w *world) want(a answer, status events.Status, stdout string) answer {
	w.Helper()
	if a.Status != status || a.Stdout != stdout || a.isError {
		w.Fatalf("want %s with %q, and no tool error; got (error: %t):\n%.3000s", status, stdout, a.isError, a.text)
	}
	w.wantIn(a.text, string(status), stdout, a.ID)
	return a
}

func (w *world) wantError(a answer, parts ...string) answer {
	w.Helper()
	if !a.isError {
		w.Fatalf("want a tool error, got:\n%.3000s", a.text)
	}
	w.wantIn(a.text, parts...)
	return a
}

func (w *world) wantRefusal(a answer, code events.Code) answer {
	w.Helper()
	if a.Status != events.Refused || a.Refusal.Code != code {
		w.Fatalf("want a refusal for %s, got:\n%.3000s", code, a.text)
	}
	first, _, _ := strings.Cut(a.Refusal.Message, "\n")
	return w.wantError(a, "REFUSED", string(code), first, a.ID)
}
