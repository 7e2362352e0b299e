// Gives player.v its clock under Verilator.
#include "Vplayer.h"
#include "verilated.h"

int main(int argc, char** argv) {
    VerilatedContext context;
    context.commandArgs(argc, argv);
    Vplayer player{&context};
    for (player.clk = 0; !context.gotFinish(); player.clk = !player.clk) player.eval();
    player.final();
}
