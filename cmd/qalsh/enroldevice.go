package main

import (
	"context"
	"errors"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"qalsh/cmd/qalsh/device"
	"qalsh/events/fleet"
	"qalsh/events/identity"
)

// enrolment is the flags with which init-device joins a fleet.
type enrolment struct {
	token  *string
	labels []string
}

func (e *enrolment) define(flags *pflag.FlagSet) {
	flags.Func("hub", "join the fleet of this `TOKEN` (- reads it from standard input); NAME then defaults to the token's, or the machine's", func(token string) error {
		e.token = &token
		return nil
	})
	flags.StringArrayVar(&e.labels, "label", nil, "with --hub, give the device this `KEY=VALUE`; repeat it for more (default: the token's)")
}

func (e *enrolment) operands(cmd *cobra.Command, args []string) error {
	switch {
	case e.token != nil:
		return operands(0, 1)(cmd, args)
	case len(e.labels) > 0:
		return errors.New("only a device in a fleet has labels: add --hub TOKEN")
	}
	return operands(1, 1)(cmd, args)
}

func (c *cli) enrolDevice(ctx context.Context, name string, options device.InitOptions, e enrolment) error {
	given, err := readToken(ctx, *e.token)
	if err != nil {
		return err
	}
	token, err := fleet.ParseToken(given)
	if err != nil {
		return err
	}
	card, err := device.Enrol(ctx, c.home, name, options, token, e.labels)
	if err != nil {
		return err
	}
	enrolled := &card.Enrolment.Body
	made := struct {
		Device string       `json:"device"`
		ID     string       `json:"id"`
		Key    identity.Key `json:"key"`
		Policy string       `json:"policy"`
		Labels []string     `json:"labels"`
		Owner  string       `json:"owner"`
	}{
		enrolled.Name, enrolled.Keys.Sign.Fingerprint(), enrolled.Keys.Sign, device.LoadPolicy(c.home, enrolled.Name).Path,
		listOf(enrolled.Labels), token.Hub.Owner.Sign.Fingerprint(),
	}
	c.report(made, "enrolled device %s (id %s) in the fleet of owner %s; its policy is in %s", made.Device, made.ID, made.Owner, made.Policy)
	if len(made.Labels) > 0 {
		c.say("its labels are %s", strings.Join(made.Labels, ", "))
	}
	c.say("next, run `qalsh device-serve %s`", made.Device)
	return nil
}

func (c *cli) restoreFromHub(ctx context.Context, name string) error {
	head, kept, err := device.RestoreFromHub(ctx, c.home, name)
	if err != nil {
		return err
	}
	c.report(struct {
		Device string `json:"device"`
		Frames uint64 `json:"frames"`
		Kept   string `json:"former_store,omitempty"`
	}{name, head.Seq, kept}, "restored the log of %s from its hub, with %s", name, counted(int64(head.Seq), "frame"))
	if kept != "" {
		c.say("the store that was there is kept in %s", kept)
	}
	c.say("what the hub had not archived is undone: check `qalsh agents %s`, then run `qalsh device-serve %[1]s`", name)
	return nil
}
