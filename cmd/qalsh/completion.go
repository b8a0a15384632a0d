package main

import (
	"context"
	"slices"

	"github.com/spf13/cobra"

	"qalsh/cmd/qalsh/device"
	"qalsh/events/identity"
)

func (c *cli) completionCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "completion bash|zsh|fish",
		Short: "Print a script that completes commands and device names",
		Example: `  source <(qalsh completion bash)
  qalsh completion fish > ~/.config/fish/completions/qalsh.fish`,
		ValidArgs: []string{"bash", "zsh", "fish"},
		Args:      cobra.MatchAll(operands(1, 1), cobra.OnlyValidArgs),
	}
	cmd.RunE = c.runAnywhere(func(_ context.Context, args []string) error {
		switch args[0] {
		case "bash":
			return cmd.Root().GenBashCompletionV2(c.out, true)
		case "zsh":
			return cmd.Root().GenZshCompletion(c.out)
		}
		return cmd.Root().GenFishCompletion(c.out, true)
	})
	return cmd
}

// completeDevice offers, as a first argument, each device that the home holds or has pinned.
// A shell has nowhere to show an error, so what cannot be read is left out.
func completeDevice(_ *cobra.Command, args []string, _ string) ([]cobra.Completion, cobra.ShellCompDirective) {
	home, err := identity.DefaultHome()
	if err != nil || len(args) > 0 {
		return nil, cobra.ShellCompDirectiveNoFileComp
	}
	names, _ := home.Names(identity.Device)
	agents, _ := home.Names(identity.Agent)
	for _, agent := range agents {
		pins, _ := home.Pins(agent)
		for _, pin := range pins {
			names = append(names, pin.Device)
		}
	}
	names = append(names, device.Local)
	slices.Sort(names)
	return slices.Compact(names), cobra.ShellCompDirectiveNoFileComp
}
