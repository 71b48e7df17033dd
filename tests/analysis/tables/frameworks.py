"""Bugs and near misses: Accelerate, Lightning, torchmetrics, transformers and DeepSpeed."""

from .twins import twins

_ACCELERATOR = """
        import accelerate
        class Net(torch.nn.Module):
            def forward(self, x):
                return self.layers(x)
        accelerator = accelerate.Accelerator()"""
_FSDP_LAUNCH = """
        # run.sh
        accelerate launch --use_fsdp --num_processes 4 main.py
"""
_MODULE = """
        import lightning as L
        import torchmetrics
        class Net(L.LightningModule):
            def __init__(self):
                super().__init__()
                self.layers = torch.nn.Linear(2, 1)
                self.accuracy = torchmetrics.classification.BinaryAccuracy()"""
_FIT = """
        L.Trainer(devices=4).fit(Net(), DataLoader(data))
"""

_ACCELERATE = {
    "the main process saves the state of a sharded model": (
        f"""{_ACCELERATOR}
        if accelerator.is_main_process:
            accelerator.save_state("out"){_FSDP_LAUNCH}""",
        ("--use_fsdp", "--multi_gpu"),
    ),
    "the script has no branch for its strategy": (
        f"""{_ACCELERATOR}
        kind = accelerator.distributed_type
        if accelerator.is_main_process or kind == accelerate.DistributedType.DEEPSPEED:
            accelerator.save_state("out"){_FSDP_LAUNCH}""",
        ("DEEPSPEED", "FSDP"),
    ),
    "a plugin asks for ZeRO-3": (
        """
        from accelerate import Accelerator, DeepSpeedPlugin
        accelerator = Accelerator(deepspeed_plugin=DeepSpeedPlugin(zero_stage=3))
        if accelerator.is_main_process:
            torch.save(accelerator.get_state_dict(model), "model.pt")
        """,
        ("zero_stage=3", "zero_stage=2"),
    ),
    "Accelerate names the checkpoints": (
        """
        from accelerate import Accelerator
        from accelerate.utils import ProjectConfiguration
        project = ProjectConfiguration("out", automatic_checkpoint_naming=True)
        accelerator = Accelerator(project_config=project)
        if accelerator.is_main_process:
            accelerator.save_state()
        """,
        ("True", "False"),
    ),
    "the main process generates with a sharded model": (
        f"""{_ACCELERATOR}
        model = accelerator.prepare(Net())
        if accelerator.is_main_process:
            accelerator.unwrap_model(model)(prompt){_FSDP_LAUNCH}""",
        ("--use_fsdp", "--multi_gpu"),
    ),
    "the main process goes through a prepared loader": (
        f"""{_ACCELERATOR}
        loader = accelerator.prepare(DataLoader(data, shuffle=True))
        if accelerator.is_main_process:
            show(next(iter(loader)))
        """,
        ("True", "False"),
    ),
    "a model is prepared where the main process goes first": (
        f"""{_ACCELERATOR}
        with accelerator.main_process_first():
            model = Net()
            model = accelerator.prepare(model)
        """,
        ("    model = accelerator", "model = accelerator"),
    ),
    "prompts are split without padding": (
        f"""{_ACCELERATOR}
        with accelerator.split_between_processes(read(), apply_padding=False) as prompts:
            for prompt in prompts:
                accelerator.gather(draw(prompt))
        """,
        ("False", "True"),
    ),
    "the best checkpoint goes by one process's score": (
        f"""{_ACCELERATOR}
        model, loader = accelerator.prepare(Net(), DataLoader(data))
        with torch.no_grad():
            losses = [model(batch).loss for batch in loader]
        if torch.stack(losses).mean() < best:
            accelerator.wait_for_everyone()
        """,
        ("model(batch).loss", "accelerator.gather(model(batch).loss)"),
    ),
}
_LIGHTNING = {
    "a step returns None on a bad loss": (
        f"""{_MODULE}
            def training_step(self, batch, index):
                loss = self.layers(batch).mean()
                if torch.isnan(loss):
                    return None
                return loss{_FIT}""",
        ("devices=4", "devices=1"),
    ),
    "rank 0 logs a metric": (
        f"""{_MODULE}
            def on_validation_epoch_end(self):
                if self.global_rank == 0:
                    self.log("accuracy", self.accuracy){_FIT}""",
        ("self.accuracy)", "0.5, sync_dist=True, rank_zero_only=True)"),
    ),
    "a hook that computes a metric is kept to rank 0": (
        f"""{_MODULE}
            @L.pytorch.utilities.rank_zero_only
            def on_train_epoch_end(self):
                print(self.accuracy.compute()){_FIT}""",
        ("BinaryAccuracy()", "BinaryAccuracy(sync_on_compute=False)"),
    ),
    "a callback stops rank 0": (
        f"""{_MODULE}
            def training_step(self, batch):
                return self.layers(batch).mean()
        class Deadline(L.Callback):
            def on_train_epoch_end(self, trainer, module):
                stop = trainer.is_global_zero and os.path.exists("stop")
                trainer.should_stop = stop
        L.Trainer(callbacks=[Deadline()]).fit(Net())
        """,
        ("= stop", "= trainer.strategy.broadcast(stop)"),
    ),
    "a callback asks for the log folder on rank 0": (
        f"""{_MODULE}
        class Plots(L.Callback):
            def on_validation_end(self, trainer, module):
                if trainer.is_global_zero:
                    plot(trainer.log_dir)
        L.Trainer(callbacks=Plots()).fit(Net())
        """,
        ("log_dir", "default_root_dir"),
    ),
    "rank 0 tests with the trainer of the job": (
        f"""{_MODULE}
            def test_step(self, batch):
                self.log("loss", self.layers(batch), sync_dist=True)
        trainer, model = L.Trainer(devices=4), Net()
        if trainer.is_global_zero:
            trainer.test(model)
        """,
        ("trainer.test", "L.Trainer(devices=1).test"),
    ),
    "a hook is run with no trainer in sight": (
        """
        import pytorch_lightning as pl
        class Net(pl.LightningModule):
            def validation_step(self, batch):
                if self.trainer.is_global_zero:
                    self.log("loss", self(batch), sync_dist=True)
        """,
        ("True", "False"),
    ),
    "a callback is run with no trainer in sight": (
        """
        import lightning as L
        class Export(L.Callback):
            @L.pytorch.utilities.rank_zero_only
            def on_train_end(self, trainer, pl_module):
                trainer.save_checkpoint("last.ckpt")
        """,
        ("trainer.save_checkpoint(", "torch.save(pl_module.state_dict(), "),
    ),
    "a Fabric step is skipped on a large loss": (
        """
        import lightning as L
        fabric = L.Fabric(devices=2)
        model, optimizer = fabric.setup(net, optimizer)
        for batch in fabric.setup_dataloaders(loader):
            loss = model(batch).mean()
            if loss > 100:
                continue
            fabric.backward(loss)
        """,
        ("if loss", "if fabric.all_reduce(loss)"),
    ),
    "rank 0 evaluates Fabric's sharded model": (
        """
        import lightning as L
        fabric = L.Fabric(strategy="fsdp")
        model = fabric.setup_module(torch.nn.Linear(2, 2))
        if fabric.is_global_zero:
            model(prompt)
        """,
        ('"fsdp"', '"ddp"'),
    ),
}
_METRICS = {
    "only rank 0 computes a metric": (
        """
        from torchmetrics.image.fid import FrechetInceptionDistance
        dist.init_process_group()
        distance = FrechetInceptionDistance().to("cuda")
        distance.compute()
        distance.update(images, real=True)
        if dist.get_rank() == 0:
            print(distance.compute())
        """,
        ("distance.update(images, real=True)", ""),
    ),
    "an heir of Metric is one": (
        """
        import torchmetrics
        class Total(torchmetrics.Metric):
            def compute(self):
                return self.total
        dist.init_process_group()
        total = Total()
        if dist.get_rank() == 0:
            print(total.compute())
        """,
        ("Total()", "Total(sync_on_compute=False)"),
    ),
}
_TRAINERS = {
    "the Trainer of transformers saves a sharded model": (
        """
        from transformers import Trainer, TrainingArguments
        trainer = Trainer(model, TrainingArguments("out", fsdp="full_shard"))
        if trainer.args.should_save:
            trainer.save_model()
        """,
        (', fsdp="full_shard"', ""),
    ),
    "a callback stops the first process": (
        """
        import transformers
        class Stop(transformers.TrainerCallback):
            def on_evaluate(self, args, state, control, metrics=None, **kwargs):
                if state.is_world_process_zero and metrics["eval_loss"] < 0.1:
                    control.should_training_stop = True
        transformers.Trainer(model, callbacks=[Stop]).train()
        """,
        ("state.is_world_process_zero and ", ""),
    ),
    "an heir of the Trainer gathers on the first process": (
        """
        from trl import SFTTrainer
        class Mine(SFTTrainer):
            def compute_loss(self, model, inputs, **kwargs):
                loss = model(**inputs).loss
                if self.is_world_process_zero():
                    print(self.accelerator.gather(loss))
                return loss
        Mine(model).train()
        """,
        ("self.accelerator.gather(loss)", "loss"),
    ),
    "DeepSpeed's engine gathers its weights": (
        """
        import deepspeed
        settings = {"zero_optimization": {"stage": 3}}
        engine, *_ = deepspeed.initialize(model=net, config=settings)
        if engine.global_rank == 0:
            engine.save_16bit_model("out")
        """,
        ('"stage": 3', '"stage": 2'),
    ),
    "the launch gives the Trainer a config for ZeRO-3": (
        """
        from transformers import HfArgumentParser, Trainer, TrainingArguments
        (args,) = HfArgumentParser(TrainingArguments).parse_args_into_dataclasses()
        trainer = Trainer(model, args)
        if trainer.is_world_process_zero():
            trainer.save_model()
        # run.sh
        torchrun --nproc_per_node 4 main.py --deepspeed zero.json
        # zero.json
        {"zero_optimization": {"stage": 3}}
        """,
        ('"stage": 3', '"stage": 2'),
    ),
    "DeepSpeed's engine saves on rank 0": (
        """
        import deepspeed
        engine, *_ = deepspeed.initialize(model=net, config="settings.json")
        if deepspeed.comm.get_rank() == 0:
            engine.save_checkpoint("out")
        """,
        ("save_checkpoint", "save_pretrained"),
    ),
}
_NAMES = {
    "state is assigned in prepare_data": (
        f"""{_MODULE}
        class Data(L.LightningDataModule):
            def prepare_data(self):
                self.rows = download()
            def train_dataloader(self):
                return DataLoader(self.rows)
        L.Trainer().fit(Net(), Data())
        """,
        ("prepare_data(self)", "setup(self, stage)"),
    ),
}
_WRAPPERS = {
    "the launch leaves no config unseen": (
        f"""{_ACCELERATOR}
        print(accelerator.prepare(Net()).layers)
        # run.sh
        accelerate launch main.py
        """,
        ("launch main", "launch --config_file ~/zero.yaml main"),
    ),
    "a handler around the whole program is no fallback": (
        f"""{_ACCELERATOR}
        model = Net()
        try:
            model = accelerator.prepare(model)
            print(model.layers)
        except Exception as error:
            report(error)
        """,
        ("Exception", "AttributeError"),
    ),
    "a dataclass of the Trainer's arguments gets no config for DeepSpeed": (
        """
        import transformers
        @dataclass
        class Arguments(transformers.TrainingArguments):
            bits: int = 16
        class Mine(transformers.Trainer):
            def compute_loss(self, model, inputs):
                return model.score(inputs)
        (args,) = transformers.HfArgumentParser(Arguments).parse_args_into_dataclasses()
        Mine(load(), args).train()
        # run.sh
        torchrun --nproc_per_node 4 main.py --bits 8
        """,
        ("--bits 8", "--deepspeed zero.json"),
    ),
    "what was prepared turns out to be a model": (
        f"""{_ACCELERATOR}
        unet, optimizer = accelerator.prepare(load(), make_optimizer())
        unet.train()
        print(unet.dtype, optimizer.param_groups)
        """,
        ("unet.dtype", "accelerator.unwrap_model(unet).dtype"),
    ),
    "an unknown model is unwrapped by hand": (
        f"""{_ACCELERATOR}
        unet = accelerator.prepare(load())
        unet.train()
        bare = unet
        print(bare.config)
        """,
        ("bare = unet", 'bare = unet.module if hasattr(unet, "module") else unet'),
    ),
    "a frozen model is given an adapter": (
        f"""{_ACCELERATOR}
        unet = Net()
        unet.requires_grad_(False)
        unet.add_adapter(lora)
        print(accelerator.prepare(unet).config)
        """,
        ("unet.add_adapter(lora)", ""),
    ),
    "only some parameters are frozen": (
        f"""{_ACCELERATOR}
        teacher = Net()
        for parameter in teacher.parameters():
            if parameter.ndim > 1: parameter.requires_grad = False
        print(accelerator.prepare(teacher).config)
        """,
        ("if parameter.ndim > 1: ", ""),
    ),
    "the launch is for DDP": (
        f"""{_ACCELERATOR}
        print(accelerator.prepare(Net()).layers)
        # run.sh
        accelerate launch --multi_gpu --num_processes 4 main.py
        """,
        ("--multi_gpu", "--use_deepspeed"),
    ),
    "the read is outside the branch for DeepSpeed": (
        f"""{_ACCELERATOR}
        model = accelerator.prepare(Net())
        if accelerator.state.deepspeed_plugin is None:
            print(model.layers)
        """,
        ("is None", "is not None"),
    ),
    "a step of the Trainer reads the wrapper": (
        """
        import transformers
        class Mine(transformers.Trainer):
            def compute_loss(self, model, inputs, **kwargs):
                return model(**inputs).loss / model.config.scale
        Mine(load()).train()
        # run.sh
        torchrun --nproc_per_node 4 main.py
        """,
        ("model.config", "self.model.config"),
    ),
}

_EPOCHS = {
    "the model is not put in evaluation mode": (
        """
        loader = DataLoader(data, sampler=DistributedSampler(data))
        model.train(True)
        for attempt in range(5):
            for batch in loader:
                model(batch)
        """,
        ("True", "False"),
    ),
    "gradients are not switched off": (
        """
        loader = DataLoader(data, sampler=DistributedSampler(data))
        for epoch in range(5):
            with torch.set_grad_enabled(True):
                for batch in loader:
                    model(batch)
        """,
        ("True", "False"),
    ),
}

_TABLES = (
    twins("SHL701", "", _EPOCHS),
    twins("SHL601", "", _ACCELERATE | _LIGHTNING | _METRICS | _TRAINERS),
    twins("SHL602", "", _NAMES),
    twins("SHL604", "", _WRAPPERS),
)
BUGS = {name: text for bugs, _ in _TABLES for name, text in bugs.items()}
NEAR_MISSES = {name: text for _, mended in _TABLES for name, text in mended.items()}
