package main

import (
	"context"
	"errors"
	"log/slog"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/sys/unix"

	"qalsh/cmd/qalsh/mcp"
)

const (
	minMCPWait = 100 * time.Millisecond
	maxMCPWait = 24 * time.Hour
)

type mcpOptions struct {
	mcp.Config
	address, certFile, keyFile string
	verbose                    bool
}

func (c *cli) mcpCommand() *cobra.Command {
	var options mcpOptions
	cmd := &cobra.Command{
		Use:   "mcp",
		Short: "Serve an agent's hosts as MCP tools",
		Long: `Serve the ssh_* tools over the Model Context Protocol, on standard input and output or over HTTP.
In a new home they act on the device local. Over HTTP a client must send the bearer token that is in
$` + mcp.TokenVariable + ` or, if that is not set, in the file mcp-token in the agent's folder.`,
		Example: `  qalsh mcp
  qalsh mcp --workspace ~/src/app
  qalsh mcp --as worker --http :8831 --max-cents 10`,
		Args: options.check,
		RunE: c.run(func(ctx context.Context, _ []string) error { return c.serveMCP(ctx, options) }),
	}
	flags := cmd.Flags()
	flags.StringVar(&options.Workspace, "workspace", "", "make a device that is sandboxed to this `DIR` the primary host")
	flags.StringVar(&options.address, "http", "", "serve streamable HTTP at this `ADDR`; :PORT is on loopback, and port 0 picks a free one")
	flags.StringVar(&options.certFile, "tls-cert", "", "serve HTTPS with the certificate in this `FILE`, which any address but loopback needs")
	flags.StringVar(&options.keyFile, "tls-key", "", "the `FILE` with the certificate's key")
	wholeFlag(flags, "max-cents", 0, "refuse a call that could cost more than `N` cents (default 100, or the agent's max_cents)", func(n int64) { options.MaxCents = &n })
	flags.DurationVar(&options.Wait, "wait", mcp.DefaultWait, "hand a call back as a job after this `TIME`; keep it below the client's own limit")
	flags.BoolVar(&options.verbose, "verbose", false, "log each call to standard error")
	return cmd
}

func (o *mcpOptions) check(cmd *cobra.Command, args []string) error {
	switch given := cmd.Flags().Changed; {
	case given("workspace") && o.Workspace == "":
		return errors.New("--workspace is empty: name a folder")
	case given("http") && o.address == "":
		return errors.New("--http is empty: write :PORT or HOST:PORT")
	case (o.certFile == "") != (o.keyFile == "") || o.certFile != "" && o.address == "":
		return errors.New("--tls-cert and --tls-key go together, and with --http")
	case o.Wait < minMCPWait || o.Wait > maxMCPWait:
		return errors.New("--wait must be from 100ms to 24h")
	}
	return operands(0, 0)(cmd, args)
}

func (c *cli) serveMCP(ctx context.Context, options mcpOptions) error {
	ctx, stop := signal.NotifyContext(ctx, syscall.SIGHUP)
	defer stop()
	// The daemons and plugins that this process starts have no business with the token.
	token := os.Getenv(mcp.TokenVariable)
	if err := os.Unsetenv(mcp.TokenVariable); err != nil {
		return err
	}
	var serve func(*mcp.Server) error
	if options.address != "" {
		endpoint, err := mcp.Listen(options.address, options.certFile, options.keyFile)
		if err != nil {
			return err
		}
		defer endpoint.Close()
		serve = func(server *mcp.Server) error { return server.ServeEndpoint(ctx, endpoint, token) }
	} else {
		out, err := takeStdout()
		if err != nil {
			return err
		}
		serve = func(server *mcp.Server) error { return server.ServeStreams(ctx, os.Stdin, out) }
	}

	logging := &slog.HandlerOptions{}
	if options.verbose {
		logging.Level = slog.LevelDebug
	}
	options.Home, options.Agent, options.Version = c.home, c.as, version
	options.Log = slog.New(slog.NewTextHandler(os.Stderr, logging))
	if c.json {
		options.Log = slog.New(slog.NewJSONHandler(os.Stderr, logging))
	}
	server, err := mcp.Open(ctx, options.Config)
	if err != nil {
		return err
	}
	return errors.Join(serve(server), server.Close())
}

// takeStdout keeps standard output for the protocol. Whatever else writes there reaches standard error.
func takeStdout() (*os.File, error) {
	fd, err := unix.FcntlInt(uintptr(unix.Stdout), unix.F_DUPFD_CLOEXEC, unix.Stderr+1)
	if err != nil {
		return nil, err
	}
	return os.NewFile(uintptr(fd), "stdout"), unix.Dup3(unix.Stderr, unix.Stdout, 0)
}
