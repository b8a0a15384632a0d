package main

import (
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"qalsh/bus/client"
	"qalsh/events"
)

// terms is a verdict and a price, as quote and policy explain print them.
type terms struct {
	Device    string          `json:"device"`
	Admitted  bool            `json:"admitted"`
	Refusal   *events.Refusal `json:"refusal"`
	Rules     []string        `json:"rules"`
	Quoted    int64           `json:"quoted_cents"` // the most that it can cost
	Flat      int64           `json:"cost_cents"`
	PerSecond int64           `json:"cents_per_second"`
	Limit     events.Millis   `json:"limit_ms"`
	Manual    bool            `json:"needs_approval"`
}

func admittedAt(price events.Price, rules []string, manual bool) terms {
	return terms{
		Admitted: true, Rules: listOf(rules), Manual: manual,
		Quoted: price.Quoted(), Flat: price.Flat, PerSecond: price.PerSecond, Limit: price.Limit,
	}
}

func refusedFor(refusal *events.Refusal) terms { return terms{Refusal: refusal, Rules: []string{}} }

func termsOf(offer *events.Offer) terms {
	return admittedAt(offer.Quote.Body.Price, offer.Rules, offer.Quote.Body.Wait > 0)
}

func (t terms) price() string {
	if t.PerSecond == 0 {
		return priceText(t.Flat, 0)
	}
	return priceText(t.Flat, t.PerSecond) + ", at most " + cents(t.Quoted)
}

// String is the short form, for a question.
func (t terms) String() string {
	if t.Manual {
		return t.price() + ", needs approval"
	}
	return t.price()
}

func (t terms) rows() [][]string {
	if !t.Admitted {
		return [][]string{{"verdict", fmt.Sprintf("refused at %s", t.Refusal.Stage)}, {"reason", visibleList([]string{t.Refusal.Message})}}
	}
	rules, approval := visibleList(t.Rules), "not needed"
	if rules == "" {
		rules = "none needed"
	}
	if t.Manual {
		approval = "manual: an operator must allow it"
	}
	return [][]string{{"verdict", "admitted"}, {"rule", rules}, {"price", t.price()}, {"approval", approval}, {"time limit", t.Limit.Duration().String()}}
}

func (t terms) exit() error {
	if t.Admitted {
		return nil
	}
	return exitStatus(exitRefused)
}

func (c *cli) quoteCommand() *cobra.Command {
	var (
		action events.Action
		isLine bool
	)
	cmd := &cobra.Command{
		Use:   "quote [flags] DEVICE ARGV...",
		Short: "Give the verdict and the price, and run nothing",
		Long: `Ask a device whether it would run a command, and at what price. Nothing runs and nothing is charged.
Everything after DEVICE belongs to the command. Exits 0 if it is admitted, and 126 if it is refused.`,
		Example: `  qalsh quote local uptime
  qalsh quote --line local 'echo hello | wc -c'`,
		Args: cobra.MatchAll(commandAfterDevice, func(_ *cobra.Command, args []string) error {
			if isLine && len(wordsAfterDevice(args)) > 1 {
				return errors.New("with --line, quote the line as one argument")
			}
			return nil
		}),
		ValidArgsFunction: completeDevice,
		RunE: c.run(func(ctx context.Context, args []string) error {
			if words := wordsAfterDevice(args); isLine {
				action.Line = words[0]
			} else {
				action.Argv = words
			}
			return c.quote(ctx, args[0], action)
		}),
	}
	flags := cmd.Flags()
	flags.BoolVar(&isLine, "line", false, "the command is one shell line, as for sh")
	flags.BoolVar(&action.Async, "async", false, "price it as a job")
	timeoutFlag(flags, &action.Timeout)
	chatFlag(flags, &action, "judge the line in the directory of the chat with this `NAME`")
	flags.SetInterspersed(false)
	return cmd
}

func (c *cli) quote(ctx context.Context, device string, action events.Action) error {
	caller, err := c.openFor(ctx, device)
	if err != nil {
		return err
	}
	defer caller.Close()
	var quoted terms
	offer, err := caller.Quote(ctx, device, action)
	if refused, ok := errors.AsType[*client.RefusedError](err); ok {
		quoted = refusedFor(refused.Refusal)
	} else if err != nil {
		return err
	} else {
		quoted = termsOf(offer)
	}
	if quoted.Device = device; c.json {
		c.printJSON(quoted)
	} else {
		c.printTable(quoted.rows())
	}
	return quoted.exit()
}
