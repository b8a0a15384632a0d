package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"qalsh/bus/client"
	"qalsh/events"
	"qalsh/events/identity"
	"qalsh/events/text"
)

// maxShownBytes bounds each input or file content in the list, lest it push
// the command off the screen. A command, path or variable is never cut.
const maxShownBytes = 8 << 10

func (c *cli) approveCommand() *cobra.Command {
	var (
		list                bool
		allow, deny, device string
	)
	cmd := &cobra.Command{
		Use:   "approve --list | --allow ID | --deny ID",
		Short: "Decide on requests that wait for a person",
		Long: `List the requests that wait for approval, with their real values, or decide on one.
An approval covers that one request as it is shown, and the policy judges it again before it runs.`,
		Example: `  qalsh approve --list
  qalsh approve --allow restart-7`,
		Args: cobra.MatchAll(operands(0, 0), func(*cobra.Command, []string) error {
			if list && allow+deny != "" || !list && (allow == "") == (deny == "") {
				return errors.New("give exactly one of --list, --allow ID and --deny ID")
			}
			return nil
		}),
		RunE: c.run(func(ctx context.Context, _ []string) error {
			if list {
				return c.listParked(ctx, device)
			}
			return c.decide(ctx, device, cmp.Or(allow, deny), allow != "")
		}),
	}
	flags := cmd.Flags()
	flags.BoolVar(&list, "list", false, "show what waits")
	idFlag(flags, &allow, "allow", "let the request with this `ID` run")
	idFlag(flags, &deny, "deny", "refuse the request with this `ID`")
	nameFlag(flags, &device, identity.Device, "device", "only this `DEVICE` (default: all that this home can operate)")
	return cmd
}

func (c *cli) decide(ctx context.Context, named, id string, allow bool) error {
	device, err := c.deviceThat(ctx, named, "has a request "+id+" waiting", func(operator *client.Operator) (bool, error) {
		parked, err := operator.Parked(ctx)
		return slices.ContainsFunc(parked, func(w events.Waiting) bool { return w.ID == id }), err
	})
	if err != nil {
		return err
	}
	return c.operate(ctx, device, func(operator *client.Operator) error {
		if err := operator.Decide(ctx, id, allow); err != nil {
			return err
		}
		decision := "denied"
		if allow {
			decision = "allowed"
		}
		c.report(struct {
			ID       string `json:"req_id"`
			Device   string `json:"device"`
			Decision string `json:"decision"`
		}{id, device, decision}, "%s is %s on %s", id, decision, device)
		return nil
	})
}

// parkedItem is a waiting request as --json prints it.
type parkedItem struct {
	ID     string `json:"req_id"`
	Device string `json:"device"`
	Caller string `json:"caller"`
	actionFields
	// Command is exact even where the action is not UTF-8, which JSON cannot hold.
	Command  string        `json:"command"`
	Stdin    []byte        `json:"stdin_base64,omitempty"`
	Timeout  events.Millis `json:"timeout_ms,omitempty"`
	Dir      string        `json:"cwd"`
	Env      []string      `json:"env"`
	Rules    []string      `json:"rules"`
	Cents    int64         `json:"quoted_cents"`
	Received events.Time   `json:"received"`
	Until    events.Time   `json:"until"`
}

func (c *cli) listParked(ctx context.Context, named string) error {
	names, err := c.operable(named)
	if err != nil {
		return err
	}
	var items []parkedItem
	err = c.inspectEach(ctx, names, func(operator *client.Operator) error {
		parked, err := operator.Parked(ctx)
		for _, w := range parked {
			items = append(items, parkedItem{
				ID: w.ID, Device: operator.Device(), Caller: w.Caller, actionFields: fieldsOf(&w.Action), Command: w.Action.String(),
				Stdin: w.Action.Stdin, Timeout: w.Action.Timeout, Dir: w.Shell.Dir, Env: listOf(w.Shell.Env),
				Rules: listOf(w.Rules), Cents: w.Cents, Received: w.Received, Until: w.Until,
			})
		}
		return err
	})
	switch {
	case err != nil && len(items) == 0:
	case c.json:
		c.printJSON(listOf(items))
	case len(items) == 0:
		c.say("nothing waits for approval on %s", strings.Join(names, ", "))
	default:
		for i := range items {
			if i > 0 {
				c.printf("\n")
			}
			c.printParked(&items[i])
		}
	}
	return err
}

func (c *cli) printParked(item *parkedItem) {
	c.printf("%s  from %s on %s, until %s\n", text.Quote(item.ID), text.Quote(item.Caller), item.Device, clock(item.Until))
	field := func(name, value string) { c.printf("  %-10s %s\n", name, value) }
	switch {
	case item.FileOp != nil:
		field("operation", item.Command)
	case item.Line != "":
		field("line", item.Command)
		if strings.Contains(item.Line, "\n") { // on one line, what follows a comment reads as part of it
			c.printContent(field, "by lines", item.Line)
		}
	default:
		field("argv", item.Command)
	}
	field("directory", text.Quote(item.Dir))
	if item.Chat != "" {
		field("chat", text.Quote(item.Chat))
	}
	for _, variable := range item.Env {
		if name, value, set := strings.Cut(variable, "="); set {
			field("variable", text.Quote(name)+"="+text.Quote(value))
		} else {
			field("unset", text.Quote(name))
		}
	}
	if item.Async {
		field("runs as", "a job, which outlives its caller")
	}
	if item.Timeout > 0 {
		field("timeout", item.Timeout.Duration().String())
	}
	if len(item.Rules) > 0 {
		field("rule", visibleList(item.Rules))
	}
	field("price", "at most "+cents(item.Cents))
	if len(item.Stdin) > 0 {
		c.printContent(field, "stdin", string(item.Stdin))
	}
	if item.FileOp != nil {
		c.printFileOp(field, item.FileOp)
	}
}

func (c *cli) printFileOp(field func(name, value string), op *events.FileOp) {
	if op.Hash != "" {
		field("if hash", text.Quote(op.Hash))
	}
	switch {
	case op.Verb == events.FileWrite:
		c.printContent(field, "content", op.Content)
	case op.Verb == events.FileUpload:
		field("upload", fmt.Sprintf("%s, mode %04o, named %s; its content is sent only after approval, so it cannot be shown",
			counted(op.Size, "byte"), op.Mode, text.Quote(op.Name)))
	case op.Verb != events.FileEdit:
	case op.InsertAfter != nil:
		field("after line", fmt.Sprint(*op.InsertAfter))
	case op.OldText != "":
		c.printContent(field, "old text", op.OldText)
	default:
		field("lines", fmt.Sprintf("%d to %d", op.StartLine, op.EndLine))
	}
	if op.Verb == events.FileEdit {
		c.printContent(field, "new text", op.NewText)
	}
}

// printContent shows text behind a margin, so that none of its lines can pass for qalsh's own.
func (c *cli) printContent(field func(name, value string), name, content string) {
	size := counted(int64(len(content)), "byte")
	if len(content) > maxShownBytes {
		size += fmt.Sprintf(", of which only the first %d are shown; --json has them all", maxShownBytes)
	}
	field(name, size)
	for line := range strings.Lines(content[:min(len(content), maxShownBytes)]) {
		c.printf("    | %s\n", text.Visible(strings.TrimSuffix(line, "\n")))
	}
	if len(content) > maxShownBytes {
		c.printf("    %s NOT SHOWN\n", counted(int64(len(content)-maxShownBytes), "more byte"))
	}
}
