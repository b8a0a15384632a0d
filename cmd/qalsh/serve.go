package main

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"qalsh/cmd/qalsh/device"
	"qalsh/events/identity"
	"qalsh/stages/policy"
)

// presetFlags defines the values that a preset is written with.
func presetFlags(flags *pflag.FlagSet, options *device.InitOptions) {
	flags.StringVar(&options.Workdir, "workdir", "", "the `DIR` that commands start in, and that the workspace preset is held to")
	flags.StringVar(&options.RunAs, "run-as", "", "run commands as this `USER` (default: the daemon's)")
	flags.StringVar(&options.Sandbox, "sandbox", "", "the sandbox's `MODE`: auto, strict or off (default: the preset's)")
}

func (c *cli) initDeviceCommand() *cobra.Command {
	var (
		options   device.InitOptions
		enrolment enrolment
	)
	cmd := &cobra.Command{
		Use:   "init-device NAME",
		Short: "Create a device: its keys, policy and ledger",
		Long:  "Create a device in this home. Its policy is a preset, written to devices/NAME.yaml for you to edit, or a file of your own.",
		Example: `  qalsh init-device devbox
  qalsh init-device builder --preset workspace --workdir ~/src/app
  qalsh init-device web --policy web.yaml
  qalsh init-device --hub TOKEN --label role=web`,
		Args: enrolment.operands,
		RunE: c.run(func(ctx context.Context, args []string) error {
			if enrolment.token != nil {
				return c.enrolDevice(ctx, optional(args, 0), options, enrolment)
			}
			return c.initDevice(args[0], options)
		}),
	}
	enrolment.define(cmd.Flags())
	cmd.Flags().StringVar(&options.Preset, "preset", "",
		fmt.Sprintf("the policy's `PRESET`: %s (default %s)", strings.Join(policy.Presets(), ", "), device.DefaultPreset))
	cmd.Flags().StringVar(&options.PolicyFile, "policy", "", "use this YAML or JSON `FILE`, by a link, in place of a preset")
	presetFlags(cmd.Flags(), &options)
	c.addDirectHost(cmd)
	return cmd
}

func (c *cli) initDevice(name string, options device.InitOptions) error {
	if name == device.Local {
		return fmt.Errorf("%s is created by its first use: choose another name, or set its policy with `qalsh policy preset %[1]s NAME`", name)
	}
	keys, err := device.Init(c.home, name, options)
	if err != nil {
		return err
	}
	made := struct {
		Device string       `json:"device"`
		ID     string       `json:"id"`
		Key    identity.Key `json:"key"`
		Policy string       `json:"policy"`
	}{name, keys.Sign.Fingerprint(), keys.Sign, device.LoadPolicy(c.home, name).Path}
	c.report(made, "created device %s (id %s); its policy is in %s", name, made.ID, made.Policy)
	c.say("next, run `qalsh device-serve %s`, then `qalsh invite %[1]s --agent NAME`", name)
	return nil
}

func (c *cli) deviceServeCommand() *cobra.Command {
	var options device.ServeOptions
	cmd := &cobra.Command{
		Use:   "device-serve NAME",
		Short: "Run a device's daemon",
		Long:  `Run a device's daemon until SIGINT, SIGTERM or qalsh device-stop. It logs to standard error, with a line "ready" once it serves.`,
		Example: `  qalsh device-serve devbox
  qalsh device-serve devbox --listen 0.0.0.0:8830 --advertise devbox.example.com:8830`,
		Args:              operands(1, 1),
		ValidArgsFunction: completeDevice,
		RunE:              c.run(func(ctx context.Context, args []string) error { return c.serve(ctx, args[0], options) }),
	}
	flags := cmd.Flags()
	flags.StringVar(&options.Listen, "listen", "", "listen at this `ADDR`; port 0 picks a free one (default "+device.DefaultListen+"; none in a fleet)")
	flags.StringVar(&options.Advertise, "advertise", "", "the `ADDR` that invites carry (default: the one that it listens at)")
	flags.StringVar(&options.PolicyFile, "policy", "", "serve with this policy `FILE` in place of the device's own")
	flags.BoolVar(&options.OnDemand, "on-demand", false, "open no port, and exit when idle")
	flags.Lookup("on-demand").Hidden = true
	c.addManyDevices(cmd, &options)
	return cmd
}

func (c *cli) serve(ctx context.Context, name string, options device.ServeOptions) error {
	if name == device.Local && !options.OnDemand && !c.home.Has(identity.Device, name) {
		if err := c.ensureLocal(ctx, name); err != nil {
			return err
		}
		// Setting it up has started the daemon that this one is to replace.
		if _, err := device.Stop(ctx, c.home, name); err != nil {
			return err
		}
	}
	options.Log = c.logger()
	return device.Serve(ctx, c.home, name, options)
}

// logger is a daemon's log.
func (c *cli) logger() *slog.Logger {
	if c.json {
		return slog.New(slog.NewJSONHandler(os.Stderr, nil))
	}
	return slog.New(slog.NewTextHandler(os.Stderr, nil))
}

func (c *cli) deviceStopCommand() *cobra.Command {
	return &cobra.Command{
		Use:               "device-stop NAME",
		Short:             "Stop a device's daemon",
		Long:              "Stop the daemon of a device in this home, and wait until it has. One that is not running is no error.",
		Example:           "  qalsh device-stop local",
		Args:              operands(1, 1),
		ValidArgsFunction: completeDevice,
		RunE: c.run(func(ctx context.Context, args []string) (err error) {
			stopped := struct {
				Device     string `json:"device"`
				WasRunning bool   `json:"was_running"`
			}{Device: args[0]}
			if neverUsed := args[0] == device.Local && !c.home.Has(identity.Device, device.Local); !neverUsed {
				if stopped.WasRunning, err = device.Stop(ctx, c.home, args[0]); err != nil {
					return err
				}
			}
			if stopped.WasRunning {
				c.report(stopped, "%s has stopped", args[0])
			} else {
				c.report(stopped, "%s was not running", args[0])
			}
			return nil
		}),
	}
}
