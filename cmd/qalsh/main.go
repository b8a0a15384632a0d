// Command qalsh runs commands and edits files on a device, under its owner's
// policy, within the caller's ceiling, and with a receipt. This package only
// turns flags into calls and results into text.
package main

import (
	"bufio"
	"context"
	"os"
	"os/signal"
	"sync"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"qalsh/bus/client"
	"qalsh/events/identity"
	"qalsh/runner"
)

// cli is one invocation: the flags that every command takes, and where its results go.
type cli struct {
	home identity.Home
	as   string // "" is the home's default agent
	json bool
	// These are what --cosigner and --chain name.
	cosigners, chainURLs []string
	// out keeps its first error, so only a command that streams has to look at each write.
	out *bufio.Writer
	// understood is set once the command line has parsed: any earlier error is one of usage.
	understood bool

	owning   sync.Once
	theOwner *client.Owner
	ownerErr error
	// archives are the logs that an audit reads from the hub, by the names that it shows them under.
	archives map[string]*client.Archived
}

func main() {
	raiseHeapFloor()
	runner.Main()
	go warmUp()
	c := &cli{out: bufio.NewWriter(os.Stdout)}
	ctx := interruptible()
	cmd, err := c.root().ExecuteContextC(ctx)
	if c.theOwner != nil {
		c.theOwner.Close()
	}
	os.Exit(c.finish(ctx, cmd, err))
}

func (c *cli) root() *cobra.Command {
	root := &cobra.Command{
		Use:   "qalsh",
		Short: "Guarded, paid, logged commands on another machine",
		Long: `qalsh runs commands and edits files on a device. Its owner's policy decides what may run, the caller
pays within a ceiling, and every run and refusal leaves a receipt. State lives in $QALSH_HOME (~/.qalsh).`,
		Example: `  qalsh exec local uptime
  qalsh sh local 'echo hello | wc -c'
  qalsh audit --verify`,
		Args:              knownSubcommand,
		RunE:              func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
		Version:           version,
		SilenceUsage:      true,
		SilenceErrors:     true,
		CompletionOptions: cobra.CompletionOptions{DisableDefaultCmd: true},
	}
	nameFlag(root.PersistentFlags(), &c.as, identity.Agent, "as", "act as this `AGENT` (default: the home's first, or the one set by qalsh use)")
	root.PersistentFlags().BoolVar(&c.json, "json", false, "print the result as JSON")

	cobra.EnableCommandSorting = false
	section := func(title string, commands ...*cobra.Command) {
		root.AddGroup(&cobra.Group{ID: title, Title: title + ":"})
		for _, cmd := range commands {
			cmd.GroupID = title
		}
		root.AddCommand(commands...)
	}
	section("Use a device",
		c.execCommand(), c.shCommand(), c.quoteCommand(), c.jobCommand(), c.fileCommand(), c.cpCommand(), c.mcpCommand(),
	)
	section("Be an agent",
		c.initAgentCommand(), c.acceptCommand(), c.forgetCommand(), c.hostsCommand(), c.useCommand(),
		c.balanceCommand(), c.statementCommand(), c.receiptCommand(), c.verifyCommand(),
	)
	section("Operate a device",
		c.initDeviceCommand(), c.deviceServeCommand(), c.deviceStopCommand(), c.policyCommand(), c.vaultCommand(),
		c.inviteCommand(), c.addRevokeAll(c.revokeCommand()), c.agentsCommand(), c.topupCommand(), c.payoutCommand(),
		c.approveCommand(), c.auditCommand(), c.anchorsCommand(), c.backupCommand(), c.restoreCommand(),
	)
	section("Own a fleet", c.hubCommand(), c.grantCommand(), c.rotateCommand())
	c.defineCosigner(root, "exec", "sh", "job", "file", "cp", "receipt", "verify")
	root.AddCommand(c.versionCommand(), c.completionCommand())
	return root
}

// run adapts a command that needs the home.
func (c *cli) run(do func(ctx context.Context, args []string) error) func(*cobra.Command, []string) error {
	return c.runAnywhere(func(ctx context.Context, args []string) (err error) {
		if c.home, err = identity.DefaultHome(); err != nil {
			return err
		}
		return do(ctx, args)
	})
}

// runAnywhere adapts a command that works without a home.
func (c *cli) runAnywhere(do func(ctx context.Context, args []string) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		c.understood = true
		return do(cmd.Context(), args)
	}
}

// signalEcho is how long a repeat of one signal counts as the same interruption.
// timeout(1) signals its child and then the child's group, and npm passes on a Ctrl-C that both got.
const signalEcho = 500 * time.Millisecond

// interruptible returns a context that the first SIGINT or SIGTERM ends. The second ends the process.
func interruptible() context.Context {
	ctx, cancel := context.WithCancelCause(context.Background())
	signals := make(chan os.Signal, 2)
	signal.Notify(signals, syscall.SIGINT, syscall.SIGTERM)
	// Caught, so that a closed pipe is an error from Write. An ignored signal would pass to children.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	go func() {
		first, at := <-signals, time.Now()
		cancel(errInterrupted)
		for next := range signals {
			if next != first || time.Since(at) > signalEcho {
				os.Exit(exitInterrupted)
			}
		}
	}()
	return ctx
}
