// Package mcp serves an agent's hosts as Model Context Protocol tools, over
// standard streams or HTTP. It decides nothing about what may run: every call
// goes through package client, and so through the agent's settings, its
// middleware and the device's policy.
package mcp

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"path/filepath"
	"sync"
	"time"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"qalsh/bus/client"
	"qalsh/events/identity"
)

const (
	// DefaultWait is a little less than the minute after which many clients give up.
	DefaultWait = 50 * time.Second
	// maxCalls bounds the tool calls that are being answered at once.
	maxCalls = 256
	// maxMessageBytes leaves room for the largest write with every byte escaped.
	maxMessageBytes = 8 << 20
	// stopGrace is how long a device has to confirm that a cancelled command has stopped.
	stopGrace = 5 * time.Second
)

// Config says whom a Server acts for.
type Config struct {
	Home      identity.Home
	Agent     string        // "": the home's default, which first use creates
	Workspace string        // a folder whose sandboxed device is this server's primary host
	MaxCents  *int64        // each call's ceiling; nil: the agent's own
	Wait      time.Duration // how long a call may take before it is handed back as a job
	Version   string
	Log       *slog.Logger
}

// Server is one agent's tools.
type Server struct {
	config   Config
	client   *client.Client
	protocol *sdk.Server
	hosts    *hosts
	shells   shells
	retries  retries
	jobs     *jobs
	order    order
	streams  streams
	calls    chan struct{}

	life    context.Context // ends when the server stops
	end     context.CancelFunc
	mu      sync.Mutex // orders additions to working before the end of life
	working sync.WaitGroup
}

// Open sets up whatever a first use needs, and dials nothing else.
func Open(ctx context.Context, config Config) (*Server, error) {
	agent, workspace, err := prepare(ctx, &config)
	if err != nil {
		return nil, err
	}
	secret, err := config.Home.Load(identity.Agent, agent)
	if err != nil {
		return nil, err
	}
	s := &Server{config: config, shells: shells{secret.Derive("mcp shell ids")}, calls: make(chan struct{}, maxCalls)}
	s.hosts = &hosts{home: config.Home, agent: agent, workspace: workspace}
	if s.client, err = client.Open(client.Options{Home: config.Home, Agent: agent, Wake: s.hosts.wake}); err != nil {
		return nil, err
	}
	s.hosts.client = s.client
	if err := s.hosts.check(); err != nil {
		return nil, errors.Join(err, s.client.Close())
	}
	s.jobs = &jobs{dir: filepath.Join(s.agentDir(), "mcp-jobs"), log: config.Log}
	s.life, s.end = context.WithCancel(context.Background())
	s.protocol = sdk.NewServer(&sdk.Implementation{Name: "qalsh", Version: config.Version}, &sdk.ServerOptions{
		Instructions: instructions,
		Capabilities: &sdk.ServerCapabilities{Tools: &sdk.ToolCapabilities{}, Logging: &sdk.LoggingCapabilities{}}, //nolint:staticcheck // nothing else can carry a job's end
	})
	s.protocol.AddReceivingMiddleware(logByDefault)
	s.addTools()
	return s, nil
}

func (s *Server) agentDir() string { return s.config.Home.Dir(identity.Agent, s.client.Agent()) }

func (s *Server) addTools() {
	if s.hosts.none() {
		s.config.Log.Warn("the agent may reach no host, so it has no tools; pair it with `qalsh accept`, or see `hosts` in its settings",
			"agent", s.client.Agent(), "settings", s.client.Settings().Path)
		return
	}
	for _, t := range tools() {
		if s.client.Settings().AllowsTool(t.name) {
			s.protocol.AddTool(t.listing(), func(ctx context.Context, request *sdk.CallToolRequest) (*sdk.CallToolResult, error) {
				return s.answer(ctx, &t, request), nil
			})
		}
	}
}

// Close stops the foreground commands that still run. Async jobs go on.
func (s *Server) Close() error {
	s.finishWork()
	return s.client.Close()
}

// finishWork does not wait for ever, since a write to a client that has stopped reading never ends.
func (s *Server) finishWork() {
	s.stop()
	finished := make(chan struct{})
	go func() {
		s.working.Wait()
		close(finished)
	}()
	select {
	case <-finished:
	case <-time.After(stopGrace + time.Second):
	}
}

func (s *Server) stop() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.end()
}

// enter counts work that Close must wait for, unless it is too late for that.
func (s *Server) enter() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.life.Err() != nil {
		return false
	}
	s.working.Add(1)
	return true
}

// call is one use of a tool.
type call struct {
	arguments
	tool    *tool
	request *sdk.CallToolRequest
	// stream ends when the HTTP exchange that is to carry the result has gone.
	stream context.Context
	// shell is the chat that the call belongs to, once that is known.
	shell string
}

// unheard reports whether the call's result will reach nobody.
func (c *call) unheard(ctx context.Context) bool { return ctx.Err() != nil || c.stream.Err() != nil }

func (s *Server) answer(ctx context.Context, t *tool, request *sdk.CallToolRequest) *sdk.CallToolResult {
	if !s.enter() {
		return failure(errors.New("the server is stopping, so nothing ran")).result()
	}
	defer s.working.Done()
	select {
	case s.calls <- struct{}{}:
		defer func() { <-s.calls }()
	default:
		return failure(fmt.Errorf("%d calls are under way, so nothing ran; wait for some to end", maxCalls)).result()
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(s.life, cancel)()

	c := &call{tool: t, request: request, stream: s.streams.of(request)}
	if err := c.parse(t, request.Params.Arguments); err != nil {
		return failure(err).result()
	}
	r := t.do(s, ctx, c)
	if c.shell != "" && !c.unheard(ctx) {
		r.Ended = s.endings(ctx, c.shell)
	}
	s.config.Log.Debug("answered", "tool", t.name, "req_id", r.ID, "device", r.Device, "error", r.isError)
	return r.result()
}

// logByDefault lets a client that never sets a log level hear that a job has ended.
func logByDefault(next sdk.MethodHandler) sdk.MethodHandler {
	return func(ctx context.Context, method string, request sdk.Request) (sdk.Result, error) {
		result, err := next(ctx, method, request)
		if session, ok := request.GetSession().(*sdk.ServerSession); ok && err == nil && method == "initialize" {
			type level = sdk.SetLoggingLevelParams //nolint:staticcheck // nothing else can carry a job's end
			if _, err := next(ctx, "logging/setLevel", &sdk.ServerRequest[*level]{Session: session, Params: &level{Level: endingLevel}}); err != nil {
				return nil, err
			}
		}
		return result, err
	}
}
