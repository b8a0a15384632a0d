package main

import (
	"context"
	"errors"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"qalsh/cmd/qalsh/hub"
	"qalsh/events/fleet"
	"qalsh/events/identity"
	"qalsh/events/text"
)

func (c *cli) hubCommand() *cobra.Command {
	return group(&cobra.Command{
		Use:   "hub",
		Short: "Run a fleet's hub, and enrol its members",
		Long:  "A hub is what a fleet's devices and agents dial out to. It keeps their ledger and archive, and can neither read nor run a command.",
		Example: `  qalsh hub init
  qalsh hub serve
  qalsh hub status`,
	}, c.hubInitCommand(), c.hubServeCommand(), c.hubStatusCommand(), c.hubInviteCommand(), c.hubRemoveCommand(), c.hubOwnerCommand(), c.hubTokenCommand())
}

func (c *cli) hubInitCommand() *cobra.Command {
	var options hub.InitOptions
	var join string
	cmd := &cobra.Command{
		Use:   "init",
		Short: "Create a hub, or a further node of one",
		Long: `Create a hub in this home, and the key of its owner unless --owner names one that is kept elsewhere.
With three --nodes this home is the first, and each other joins with its token from qalsh hub token.`,
		Example: `  qalsh hub init
  qalsh hub init --owner qalshowner1_... --nodes a.example.com:443,b.example.com:443,c.example.com:443
  qalsh hub init --join - < node-2.token`,
		Args: operands(0, 0),
	}
	cmd.RunE = c.run(func(ctx context.Context, _ []string) error {
		if cmd.Flags().Changed("join") {
			return c.joinHub(ctx, join)
		}
		if cmd.Flags().Changed("owner") && options.Owner == "" {
			return errors.New("--owner is empty: give the key that `qalsh hub owner` prints")
		}
		return c.initHub(options)
	})
	flags := cmd.Flags()
	flags.StringVar(&options.Owner, "owner", "", "the owner's `KEY`, from qalsh hub owner in another home")
	flags.StringSliceVar(&options.Nodes, "nodes", nil, "the `ADDR` at which clients reach the one node, or those of three (default "+hub.DefaultListen+")")
	flags.StringSliceVar(&options.Routes, "routes", nil, "the `ADDRS` at which three nodes reach each other (default: each one's next port)")
	flags.StringVar(&join, "join", "", "be the node that this `TOKEN` stands for; - reads it from standard input")
	for _, other := range []string{"owner", "nodes", "routes"} {
		cmd.MarkFlagsMutuallyExclusive("join", other)
	}
	return cmd
}

func (c *cli) initHub(options hub.InitOptions) error {
	pin, err := hub.Init(c.home, options)
	if err != nil {
		return err
	}
	made := struct {
		ID         string   `json:"id"`
		Owner      string   `json:"owner"`
		URLs       []string `json:"urls"`
		OwnerToken string   `json:"owner_token,omitempty"`
	}{ID: pin.Keys.Sign.Fingerprint(), Owner: pin.Owner.Sign.Fingerprint(), URLs: pin.Relay.URLs}
	if options.Owner == "" {
		c.report(made, "created hub %s; its owner's key is in %s", made.ID, c.home.Dir(identity.Owner, fleet.OwnerName))
	} else {
		if made.OwnerToken, err = hub.OwnerToken(c.home); err != nil {
			return err
		}
		c.report(made, "%s", made.OwnerToken)
		c.say("created hub %s; where the owner's key is kept, run `qalsh hub owner TOKEN` with the token above", made.ID)
	}
	if len(options.Nodes) > 1 {
		c.say("on each other node, run `qalsh hub init --join TOKEN`, with the token from `qalsh hub token 2` or `qalsh hub token 3` here")
	}
	c.say("next, run `qalsh hub serve`; the owner then enrols members with `qalsh hub invite`")
	return nil
}

func (c *cli) joinHub(ctx context.Context, token string) error {
	token, err := readToken(ctx, token)
	if err != nil {
		return err
	}
	name, err := hub.Join(c.home, token)
	if err != nil {
		return err
	}
	c.report(struct {
		Node string `json:"node"`
	}{name}, "this home is the hub's %s", name)
	c.say("next, run `qalsh hub serve`")
	return nil
}

func (c *cli) hubServeCommand() *cobra.Command {
	var options hub.ServeOptions
	cmd := &cobra.Command{
		Use:   "serve",
		Short: "Run this home's node of the hub",
		Long:  `Run this home's node until SIGINT or SIGTERM. It logs to standard error, with a line "ready" once the hub has a leader.`,
		Example: `  qalsh hub serve
  qalsh hub serve --listen 0.0.0.0:443 --advertise hub.example.com:443
  qalsh hub serve --nats tls://nats.example.com:4222`,
		Args: operands(0, 0),
		RunE: c.run(func(ctx context.Context, _ []string) error {
			options.Log = c.logger()
			return hub.Serve(ctx, c.home, options)
		}),
	}
	flags := cmd.Flags()
	flags.StringVar(&options.Listen, "listen", "", "take WebSocket over TLS at this `ADDR`; port 0 picks a free one (default: as in --nodes, or "+hub.DefaultListen+")")
	flags.StringVar(&options.ListenNATS, "listen-nats", "", "also take NATS over TLS at this `ADDR`")
	flags.StringSliceVar(&options.Advertise, "advertise", nil, "the `ADDR` or URLs that tokens carry for this node (default: where it listens)")
	flags.StringVar(&options.CertFile, "tls-cert", "", "present the certificate in this `FILE` (default: a self-signed one, which tokens pin)")
	flags.StringVar(&options.KeyFile, "tls-key", "", "the `FILE` with that certificate's key")
	flags.StringSliceVar(&options.NATS, "nats", nil, "serve on the NATS cluster at this `URL`, with the credentials in $QALSH_NATS_*")
	cmd.MarkFlagsRequiredTogether("tls-cert", "tls-key")
	return cmd
}

func (c *cli) hubStatusCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "status",
		Short:   "Show the hub's nodes, members and money",
		Long:    "Ask the hub's leader about its nodes, members, archive and ledger. Run it in a node's home, or in the owner's.",
		Example: "  qalsh hub status --json",
		Args:    operands(0, 0),
		RunE: c.run(func(ctx context.Context, _ []string) error {
			status, err := hub.Status(ctx, c.home)
			if err == nil {
				c.printHubStatus(status)
			}
			return err
		}),
	}
}

func (c *cli) printHubStatus(status *fleet.Status) {
	if c.json {
		c.printJSON(status)
		return
	}
	rows := [][]string{{"NODE", "STATE", "FRAME", "ADDRESS"}}
	for _, node := range status.Nodes {
		state, frame := "follows", strconv.FormatUint(node.Applied, 10)
		if node.Name == status.Leader {
			state = "leads"
		} else if !node.Up {
			state, frame = "down", "-"
		}
		rows = append(rows, []string{text.Visible(node.Name), state, frame, visibleList(node.URLs)})
	}
	c.printTable(rows)
	money := status.Ledger
	c.printf("\ndevices  %d online of %d\nagents   %d\n", status.Online, status.Devices, status.Agents)
	c.printf("archive  %s, %s\n", counted(int64(status.ArchivedFrames), "frame"), counted(status.ArchivedBytes, "byte"))
	c.printf("ledger   %s funded: %s in wallets (%s in %s), %s earned\n",
		cents(money.Funded), cents(money.Wallets), cents(money.Held), counted(money.Holds, "hold"), cents(money.Earnings))
	c.printf("witness  %s\n", text.Visible(status.Witness))
}

func (c *cli) hubRemoveCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "remove DEVICE",
		Short:   "Take a device out of the fleet",
		Long:    "As the owner, shut a device out of the hub, and withdraw any token for its name. Its archive and its earnings stay.",
		Example: "  qalsh hub remove web7",
		Args:    operands(1, 1),
		RunE: c.run(func(ctx context.Context, args []string) error {
			if err := hub.Remove(ctx, c.home, args[0]); err != nil {
				return err
			}
			c.report(struct {
				Removed string `json:"removed"`
			}{args[0]}, "removed %s from the fleet", args[0])
			return nil
		}),
	}
}

// printToken writes a token or a key alone, so that a script can take it.
func (c *cli) printToken(token string, err error) error {
	if err == nil {
		c.report(struct {
			Token string `json:"token"`
		}{token}, "%s", token)
	}
	return err
}

func (c *cli) hubOwnerCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "owner [TOKEN]",
		Short: "Keep the owner's key away from the hub",
		Long: `Print the public half of this home's owner's key, for qalsh hub init --owner; make the key if there is none.
With the TOKEN that the hub then prints, note where the hub is.`,
		Example: `  qalsh hub owner
  qalsh hub owner qalshfleet1_...`,
		Args: operands(0, 1),
		RunE: c.run(func(ctx context.Context, args []string) error {
			if len(args) == 0 {
				return c.printToken(hub.OwnerKey(c.home))
			}
			token, err := readToken(ctx, args[0])
			if err != nil {
				return err
			}
			pin, err := hub.Own(c.home, token)
			if err == nil {
				c.report(pin, "this home owns hub %s, at %s", pin.Keys.Sign.Fingerprint(), text.Visible(strings.Join(pin.Relay.URLs, ", ")))
			}
			return err
		}),
	}
}

func (c *cli) hubTokenCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "token NUMBER|owner",
		Short: "Print the token for another node, or for the owner",
		Long: `In a node's home, print the token with which another home becomes the node of that NUMBER. It holds the hub's secret,
and does not expire. The owner's token holds no secret: it says where the hub was last served.`,
		Example: `  qalsh hub token 2 | ssh b.example.com qalsh hub init --join -
  qalsh hub token owner`,
		Args: operands(1, 1),
		RunE: c.run(func(_ context.Context, args []string) error {
			if args[0] == fleet.OwnerName {
				return c.printToken(hub.OwnerToken(c.home))
			}
			number, err := strconv.Atoi(args[0])
			if err != nil {
				return errors.New("write `qalsh hub token owner`, or a node's number, as in `qalsh hub token 2`")
			}
			return c.printToken(hub.NodeToken(c.home, number))
		}),
	}
}
